package deploy_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

type alert struct {
	Alert, Expr string
	Annotations struct {
		Runbook string `yaml:"runbook_url"`
	}
}

func alerts(t *testing.T) []alert {
	t.Helper()
	var rules []alert
	for _, group := range decode[struct{ Groups []struct{ Rules []alert } }](t, read(t, "prometheus/alerts.yml"))[0].Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

func TestPromtool(t *testing.T) {
	run(t, "promtool", "check", "config", "prometheus/prometheus.yml")
	run(t, "promtool", "test", "rules", "prometheus/alerts_test.yml")
}

func TestEveryAlertHasARunbookEntryAndAUnitTest(t *testing.T) {
	var entries, names []string
	for _, heading := range regexp.MustCompile(`(?m)^### (ChatProcessor\w+)\n\n[^#\n]`).FindAllSubmatch(read(t, "../docs/operations.md"), -1) {
		entries = append(entries, string(heading[1]))
	}
	unitTests := read(t, "prometheus/alerts_test.yml")
	for _, rule := range alerts(t) {
		names = append(names, rule.Alert)
		if !strings.HasSuffix(rule.Annotations.Runbook, "/docs/operations.md#"+strings.ToLower(rule.Alert)) {
			t.Errorf("%s links to %q", rule.Alert, rule.Annotations.Runbook)
		}
		if !regexp.MustCompile(`alertname(="|: )` + rule.Alert + `\b`).Match(unitTests) {
			t.Errorf("no unit test makes %s fire", rule.Alert)
		}
	}
	if len(names) == 0 || !slices.Equal(names, entries) {
		t.Errorf("the alerts are %v, and the runbook has %v", names, entries)
	}
}
