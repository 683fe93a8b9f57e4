package policy

import (
	"slices"
	"strings"

	"edge/internal/h1"
	"edge/internal/route"
)

// ruleEntry is one of the config's rules, or the access of an arm.
//
// Routes match more narrowly than rules. With /admin guarded by its arm and /
// open, /ADMIN takes the open route, and an endpoint may read it as /admin. So
// an arm's access also covers the other spellings that reach its service.
type ruleEntry struct {
	*Rule
	// service is set for the access of an arm.
	service string
}

// newRuleTable returns nil if there is nothing to put in it.
func newRuleTable(cfg *Config) *route.Table[*ruleEntry] {
	var entries []*ruleEntry
	for i := range cfg.Rules {
		entries = append(entries, &ruleEntry{Rule: &cfg.Rules[i]})
	}
	for _, r := range cfg.Routes {
		for _, arm := range r.Arms {
			if arm.Service != nil && arm.Access.restricts() {
				rule := &Rule{Match: r.Match, Origin: r.Origin, Listeners: r.Listeners, Access: arm.Access}
				entries = append(entries, &ruleEntry{Rule: rule, service: arm.Service.Name()})
			}
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return route.NewTable(entries, func(r *ruleEntry) route.Match {
		folded := r.Match
		folded.Path = route.FoldPath(folded.Path)
		return folded
	})
}

func (a *Access) restricts() bool { return a.Auth != nil || !a.Allow.Empty() || !a.Deny.Empty() }

// findRules gathers the rules that apply to any reading of the path.
func (x *Exchange) findRules() {
	if x.config.rules == nil {
		return
	}
	x.addRules(x.path)
	if path, differs := route.ServletPath(x.rawPath); differs {
		x.addRules(path)
	}
}

func (x *Exchange) addRules(path string) {
	start := len(x.text)
	x.text = route.AppendFolded(x.text, path)
	x.config.rules.Walk(x.host, x.port, h1.View(x.text[start:]), func(r *ruleEntry) bool {
		if x.fallsUnder(r) && !slices.Contains(x.rules, r.Rule) {
			x.rules = append(x.rules, r.Rule)
		}
		return true
	})
}

func (x *Exchange) fallsUnder(r *ruleEntry) bool {
	switch {
	case !onListener(r.Listeners, x.listener.Name):
		return false
	case r.service == "":
		return true
	}
	// For a path spelt as the route has it, the choice of route stands.
	return x.arm != nil && serviceName(x.arm.Service) == r.service && !strings.HasPrefix(x.path, r.Match.Path)
}
