package config

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

const maxNameBytes = 128

// names has the entries of one kind, so that others can refer to them.
type names struct {
	kind  string
	list  []string
	lines map[string]int
}

func newNames(kind string) *names { return &names{kind: kind, lines: map[string]int{}} }

func (n *names) has(name string) bool {
	_, found := n.lines[name]
	return found
}

func (n *names) declare(v *value) string {
	name := v.required("a name for this " + n.kind).word()
	switch {
	case name == "":
	case n.has(name):
		v.fail("the %s %s is already on line %d; rename or remove one of them", n.kind, v.shown(), n.lines[name])
	case len(name) > maxNameBytes || strings.ContainsFunc(name, unicode.IsControl):
		v.fail("a name has at most %d bytes and no control character", maxNameBytes)
	default:
		n.list, n.lines[name] = append(n.list, name), v.line
	}
	return name
}

// refer reports a name that was not declared. An absent one is for the caller to judge.
func (n *names) refer(v *value) string {
	name := v.word()
	if name != "" && !n.has(name) && !v.loader.full() {
		v.fail("no %s is named %s%s", n.kind, v.shown(), suggest(name, n.list, "names"))
	}
	return name
}

// suggest ends a message with the nearest valid name, and with all of them when even that is far off.
func suggest(wrong string, valid []string, plural string) string {
	if len(valid) == 0 {
		return "; there is none, so add one"
	}
	wrong = strings.ToLower(wrong[:min(len(wrong), maxNameBytes)])
	nearest, least := "", 0
	for _, name := range valid {
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(wrong, lower)
		if len(wrong) > 2 && len(lower) > 2 && (strings.Contains(lower, wrong) || strings.Contains(wrong, lower)) {
			distance = min(distance, 2) // "retries" is near to "max_retries".
		}
		if nearest == "" || distance < least {
			nearest, least = name, distance
		}
	}
	const mostListed = 25
	if least <= max(2, len(wrong)/3) || len(valid) == 1 || len(valid) > mostListed {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return fmt.Sprintf("; the nearest is %q, and the %s are %s", nearest, plural, strings.Join(valid, ", "))
}
