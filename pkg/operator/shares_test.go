package operator_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/chatprocessor/chat-processor/internal/audit/inspect"
	"github.com/chatprocessor/chat-processor/internal/kafka/scan"
	"github.com/chatprocessor/chat-processor/internal/testing/kit"
	"github.com/chatprocessor/chat-processor/pkg/model"
	"github.com/chatprocessor/chat-processor/pkg/operator"
)

// trio starts three instances, and returns each at the number of its one partition. last is for the last to start.
func trio(c *kit.Cluster, yaml string, m model.Provider, last ...operator.Option) []*kit.Instance {
	started := []*kit.Instance{c.Start(c.Config(yaml), m), c.Start(c.Config(yaml), m), c.Start(c.Config(yaml), m, last...)}
	kit.Eventually(func() bool {
		return !slices.ContainsFunc(started, func(i *kit.Instance) bool { return !i.Snapshot().Ready || len(i.Snapshot().Partitions) != 1 })
	})
	owners := make([]*kit.Instance, 3)
	for _, i := range started {
		owners[i.Snapshot().Partitions[0].ID] = i
	}
	return owners
}

// floodOne is flood for one partition.
func floodOne(c *kit.Cluster, partition int32, prefix string, count int, tenant string) {
	records := make([]*kgo.Record, count)
	for i := range records {
		id := fmt.Sprint(prefix, i)
		records[i] = labelled(c, id, id, "chat", tenant, "")
		records[i].Partition = partition
	}
	c.Produce(records...)
}

func busiestMinute(calls []kit.Call) (most int) {
	slices.SortFunc(calls, func(a, b kit.Call) int { return a.At.Compare(b.At) })
	first := 0
	for i, call := range calls {
		for call.At.Sub(calls[first].At) >= time.Minute {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

func callsDuring(m *kit.Model, span time.Duration) int {
	before := len(m.Calls())
	time.Sleep(span)
	return len(m.Calls()) - before
}

func between(t *testing.T, what string, got, least, most int) {
	t.Helper()
	if t.Logf("%s: %d", what, got); got < least || got > most {
		t.Errorf("%s: got %d, want %d to %d", what, got, least, most)
	}
}

func controlRecords(c *kit.Cluster) []*kgo.Record {
	return c.Read(c.Config(kit.Basic).Kafka.Topics.Control)
}

func TestOneInstanceUsesTheRateThatTheOthersLeave(t *testing.T) {
	const perMinute = 120
	for name, yaml := range map[string]string{
		"a tenant's requests": kit.Basic + "tenants: [{name: search, requests_per_minute: 120}]\n",
		// Each call is estimated at 20 tokens, and takes 12.
		"a connection's tokens": strings.Replace(withConnection("tokens_per_minute: 1440"), "model: m", "model: m, max_tokens: 15", 1),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
				m, yaml := &kit.Model{}, yaml+shortSession
				owners := trio(c, yaml, m)
				floodOne(c, 0, "s", 600, "search")
				between(t, "calls in the first minute", callsDuring(m, time.Minute), perMinute*8/10, perMinute)
				between(t, "calls in the second", callsDuring(m, time.Minute), perMinute*8/10, perMinute)

				floodOne(c, 1, "other", 1, "search")
				time.Sleep(3 * time.Second)
				equal(t, "calls of an instance that has been giving", m.Count("other0"), 1)

				owners[0].Stop()
				c.Start(c.Config(yaml), m, kit.OnDisk(owners[0].Disk))
				time.Sleep(20 * time.Second)
				c.Start(c.Config(yaml), m, kit.OnDisk(owners[1].Crash()))
				time.Sleep(20 * time.Second)
				between(t, "calls in a minute after the restarts", callsDuring(m, time.Minute), perMinute*7/10, perMinute)
				between(t, "the busiest minute", busiestMinute(m.Calls()), 0, perMinute)
			})
		})
	}
}

func TestOneInstanceSpendsTheBudgetThatTheOthersLeave(t *testing.T) {
	for name, yaml := range map[string]string{
		"a connection":       priced("max_concurrency: 1, daily_budget: 60"),
		"a listed tenant":    priced("max_concurrency: 1") + "tenants: [{name: search, daily_budget: 60}]\n",
		"an unlisted tenant": priced("max_concurrency: 1") + "tenants: [{name: '*', daily_budget: 60}]\n",
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
				m := slow(100 * time.Millisecond)
				owners := trio(c, yaml, m)
				floodOne(c, 0, "s", 45, "search")
				c.Responses(45)
				time.Sleep(15 * time.Second)
				written := len(controlRecords(c))
				time.Sleep(30 * time.Second)
				equal(t, "records of an idle group", len(controlRecords(c))-written, 0)

				// The givers must remember their gifts with no disk, and no control topic to remind them.
				for _, i := range owners {
					i.Stop()
				}
				if _, err := c.Admin.DeleteTopic(t.Context(), c.Config(yaml).Kafka.Topics.Control); err != nil {
					t.Fatal(err)
				}
				owners = trio(c, yaml, m)
				floodOne(c, 1, "t", 30, "search")
				settled(t, c, 60)
				floodOne(c, 0, "u", 5, "search")
				floodOne(c, 2, "v", 5, "search")
				settled(t, c, 60)
				if name == "an unlisted tenant" {
					return
				}
				snapshot := owners[2].Snapshot()
				known := snapshot.Connections[0].GroupSpentToday
				if name == "a listed tenant" {
					known = snapshot.Tenants[0].GroupSpentToday
				}
				equal(t, "the group's spending, as an instance knows it that spent none", known, 60)
				group, err := inspect.Status(context.Background(), &scan.Scanner{Client: c.Client}, c.Config(yaml))
				if err != nil {
					t.Fatal(err)
				}
				equal(t, "the budgets in the status", fmt.Sprint(len(group.Budgets), group.Budgets[0].SpentToday, group.Budgets[0].DailyBudget), "1 60 60")
			})
		})
	}
}

// Each call costs 1. What a crash cuts off is billed and never counted, so those calls come on top.
func TestAGroupOvershootsABudgetOnlyByItsCallsInFlight(t *testing.T) {
	const budget, slots = 120, 4
	simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
		m := slow(time.Second)
		yaml := priced(fmt.Sprint("max_concurrency: ", slots)) + fmt.Sprintf("tenants: [{name: search, daily_budget: %d}]\n", budget) + shortSession
		owners := trio(c, yaml, m)
		floodOne(c, 0, "s", 3*budget, "search")
		awaitCalls(t, m, budget/2) // More than its own share.
		c.Start(c.Config(yaml), m, kit.OnDisk(owners[0].Crash()))
		awaitCalls(t, m, budget*3/4)
		c.Start(c.Config(yaml), m, kit.OnDisk(owners[1].Crash()))
		time.Sleep(time.Minute)
		floodOne(c, 1, "t", budget, "search")
		floodOne(c, 2, "u", budget, "search")
		time.Sleep(2 * time.Minute)
		answered := len(c.Read(kit.Responses))
		between(t, "responses", answered, budget*8/10, budget+3*slots)
		between(t, "calls that were cut off", len(m.Calls())-answered, 0, slots)
	})
}

func TestSharesStayFixedWhereInstancesCannotTrade(t *testing.T) {
	yaml := kit.Basic + "tenants: [{name: search, requests_per_minute: 120}]\n"
	t.Run("with a member of the last release", func(t *testing.T) {
		simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
			m := &kit.Model{}
			c.Start(c.Config(yaml), m, readsFormat1).AwaitPartitions(3)
			b := c.Start(c.Config(yaml), m)
			b.AwaitPartitions(1)
			floodOne(c, b.Snapshot().Partitions[0].ID, "s", 100, "search")
			between(t, "calls in a minute", callsDuring(m, time.Minute), 39, 40)
			equal(t, "control records", len(controlRecords(c)), 0)
		})
	})
	t.Run("with no right to write", func(t *testing.T) {
		simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
			m := &kit.Model{}
			owners := trio(c, yaml, m)
			c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: c.Config(yaml).Kafka.Topics.Control, Err: kerr.TopicAuthorizationFailed, Count: -1})
			floodOne(c, 0, "s", 100, "search")
			between(t, "calls in a minute", callsDuring(m, time.Minute), 39, 40)
			equal(t, "warnings", strings.Count(owners[0].Log(), "keeps to its fixed share"), 1)
		})
	})
}

var manyTenants = flag.Int("tenants", 1500, "how many tenants TestManyUnlistedTenantsWaitForNoOtherInstance has")

func TestManyUnlistedTenantsWaitForNoOtherInstance(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{}
		trio(c, priced("max_concurrency: 256")+"tenants: [{name: '*', daily_budget: 2, requests_per_minute: 6}]", m)
		records := make([]*kgo.Record, *manyTenants)
		for i := range records {
			id := fmt.Sprint("t", i)
			records[i] = labelled(c, id, id, "chat", id, "")
		}
		c.Produce(records...)
		began := time.Now()
		c.Responses(len(records))
		between(t, "simulated seconds", int(time.Since(began).Seconds()), 0, 2+len(records)/5000)
		time.Sleep(20 * time.Second)
		largest := 0
		for _, record := range controlRecords(c) {
			largest = max(largest, len(record.Value))
		}
		between(t, "bytes of the largest control record", largest, 1, 32<<10)
	})
}
