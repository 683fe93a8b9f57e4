package conf

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"edge/conf/internal/spec"
)

// Diff says how next differs from old, one line for each thing that is added
// ("+"), removed ("-") or changed ("~"). It shows no secret. Layout, order and
// defaults that are spelt out make no difference.
func Diff(old, next *Config) []string {
	d := differ{fields: map[reflect.Type][]spec.Field{}}
	diffEntries(&d, "listener", old.Listeners, next.Listeners, func(l *Listener) string { return l.Name })
	diffNamed(&d, "service", old.Services, next.Services)
	diffEntries(&d, "route", old.Routes, next.Routes, (*Route).identity)
	diffEntries(&d, "policy", old.Policies, next.Policies, func(p *Policy) string { return p.Match.String() })
	diffNamed(&d, "auth", old.Auth, next.Auth)

	rest := func(c Config) reflect.Value {
		c.Listeners, c.Services, c.Routes, c.Policies, c.Auth = nil, nil, nil, nil, nil
		return reflect.ValueOf(c)
	}
	for _, change := range d.changes("", rest(*old), rest(*next)) {
		d.lines = append(d.lines, "~ "+change)
	}
	return d.lines
}

type differ struct {
	fields map[reflect.Type][]spec.Field
	lines  []string
}

// diffEntries pairs the entries of two lists by name, and those of one name in order.
func diffEntries[T any](d *differ, kind string, old, next []*T, name func(*T) string) {
	index := func(list []*T) map[string]*T {
		byName, count := make(map[string]*T, len(list)), map[string]int{}
		for _, item := range list {
			key := name(item)
			if count[key]++; count[key] > 1 {
				key = fmt.Sprintf("%s #%d", key, count[key])
			}
			byName[key] = item
		}
		return byName
	}
	diffNamed(d, kind, index(old), index(next))
}

// diffNamed pairs entries by their whole keys, and shows only the first line of each.
func diffNamed[T any](d *differ, kind string, old, next map[string]*T) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		name, _, _ := strings.Cut(key, "\n")
		switch before, after := old[key], next[key]; {
		case before == nil:
			d.lines = append(d.lines, "+ "+kind+" "+name)
		case after == nil:
			d.lines = append(d.lines, "- "+kind+" "+name)
		case !reflect.DeepEqual(before, after):
			if changes := d.changes("", reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem()); len(changes) > 0 {
				d.lines = append(d.lines, "~ "+kind+" "+name+": "+strings.Join(changes, "; "))
			}
		}
	}
}

func (d *differ) fieldsOf(t reflect.Type) []spec.Field {
	if d.fields[t] == nil {
		d.fields[t] = spec.Fields(t)
	}
	return d.fields[t]
}

// changes compares two sections key by key.
func (d *differ) changes(prefix string, old, next reflect.Value) []string {
	var changes []string
	for _, f := range d.fieldsOf(old.Type()) {
		key, before, after := prefix+f.Key, old.FieldByIndex(f.Index), next.FieldByIndex(f.Index)
		switch isSection := spec.Section(f.Type) != nil; {
		case reflect.DeepEqual(before.Interface(), after.Interface()):
		case isSection && !reflect.Indirect(before).IsValid():
			changes = append(changes, key+" added")
		case isSection && !reflect.Indirect(after).IsValid():
			changes = append(changes, key+" removed")
		case isSection:
			changes = append(changes, d.changes(key+".", reflect.Indirect(before), reflect.Indirect(after))...)
		case d.show(before) == d.show(after):
		case f.Secret || f.URL: // a URL may hold a password
			changes = append(changes, key+" changed")
		case f.Type.Kind() == reflect.Slice || f.Type.Kind() == reflect.Map:
			changes = append(changes, key+" "+listChange(d.items(before), d.items(after)))
		default:
			changes = append(changes, key+" "+d.show(before)+" -> "+d.show(after))
		}
	}
	return changes
}

func listChange(old, next []string) string {
	var marked []string
	mark := func(sign string, list, other []string) {
		other = slices.Sorted(slices.Values(other))
		for _, item := range list {
			if _, found := slices.BinarySearch(other, item); !found {
				marked = append(marked, sign+item)
			}
		}
	}
	mark("-", old, next)
	mark("+", next, old)
	if len(marked) == 0 {
		return "reordered"
	}
	return strings.Join(marked, ", ")
}

func (d *differ) items(v reflect.Value) []string {
	var items []string
	for key, item := range v.Seq2() {
		if v.Kind() == reflect.Map {
			items = append(items, key.String()+"="+d.show(item))
		} else {
			items = append(items, d.show(item))
		}
	}
	if v.Kind() == reflect.Map {
		slices.Sort(items)
	}
	return items
}

// show gives an entry of a list as its first value, then the others that are not at their defaults.
func (d *differ) show(v reflect.Value) string {
	var text string
	switch {
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		text = strings.Join(d.items(v), ", ")
	case v.Kind() == reflect.Pointer:
		for i, f := range d.fieldsOf(v.Type().Elem()) {
			if value := d.show(v.Elem().FieldByIndex(f.Index)); i == 0 {
				text = value
			} else if value != f.Default {
				text += " (" + f.Key + " " + value + ")"
			}
		}
	default:
		text = fmt.Sprint(v.Interface())
	}
	if text == "" {
		return "none"
	}
	return text
}
