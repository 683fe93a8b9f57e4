package conf

import (
	"strings"

	"go.yaml.in/yaml/v4"
)

// pair is a key of a mapping and its value, which is not an alias.
type pair struct{ key, value *yaml.Node }

// pairs lists a mapping with its merge keys ("<<") resolved: its own keys win,
// then those of the earlier merged mapping.
func (d *decoder) pairs(n *yaml.Node, depth int) []pair {
	pairs := make([]pair, 0, len(n.Content)/2)
	seen := map[string]*yaml.Node{}
	var merged []*yaml.Node
	for i := 0; i < len(n.Content) && d.spend(n.Content[i].Value); i += 2 {
		key, value := follow(n.Content[i]), follow(n.Content[i+1])
		switch first := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			d.errorf(key, "a key must be a word, not %s", describe(key))
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, n.Content[i+1])
		case first != nil:
			d.errorf(key, "the key %s is already given on line %d", quote(key.Value), first.Line)
		default:
			seen[key.Value] = key
			pairs = append(pairs, pair{key, value})
		}
	}
	for _, source := range merged {
		switch {
		case !d.spend(""):
		case follow(source).Kind != yaml.MappingNode:
			d.errorf(source, `"<<" merges keys, and cannot take %s`, describe(follow(source)))
		case depth == maxDepth:
			d.errorf(source, `"<<" refers to itself, or is nested deeper than the limit of %d`, maxDepth)
		default:
			for _, p := range d.pairs(follow(source), depth+1) {
				if seen[p.key.Value] == nil {
					seen[p.key.Value] = p.key
					pairs = append(pairs, p)
				}
			}
		}
	}
	return pairs
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func hasCustomTag(n *yaml.Node) bool {
	return n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.ShortTag(), "!!")
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys and values"
	default:
		return quote(n.Value)
	}
}
