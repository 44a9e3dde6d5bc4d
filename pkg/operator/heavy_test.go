package operator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/engine"
	"github.com/chatprocessor/chat-processor/internal/testing/kit"
	"github.com/chatprocessor/chat-processor/pkg/events"
	"github.com/chatprocessor/chat-processor/pkg/model"
	"github.com/chatprocessor/chat-processor/pkg/operator"
)

// leastMemory leaves 16 MiB for the calls in flight.
const leastMemory = "memory_limit: 256MiB\n"

func onChore(hook func(offset int64, inPool bool)) operator.Option {
	return func(o *engine.Options) { o.OnChore = hook }
}

func sendLarge(c *kit.Cluster, id, setup string, size int) {
	c.Produce(c.Record(id, kit.Request(id, setup, id+strings.Repeat(" ", size))))
}

// answeredWithin sends a small request, and fails the test unless it is answered in time.
func answeredWithin(t *testing.T, c *kit.Cluster, id string, limit time.Duration) {
	t.Helper()
	sent := time.Now()
	c.Send(id, id)
	eventually(t, id+" is answered", func() bool {
		return slices.ContainsFunc(c.Read(kit.Responses), func(r *kgo.Record) bool { return string(r.Key) == id })
	})
	if took := time.Since(sent); took > limit {
		t.Errorf("a small request took %v", took)
	}
}

func TestSlowWorkOnOneRequestHoldsNoSmallOneUp(t *testing.T) {
	slowSchema := fmt.Sprintf(`{"description":%q}`, strings.Repeat("x", 5000))
	for name, value := range map[string][]byte{
		"large":        kit.Request("", "chat", "1"+strings.Repeat(" ", 200<<10)),
		"many entries": []byte(`{"model":"chat","messages":[` + strings.Repeat("{},", 5000) + `{"content":"1"}]}`),
		"large schema": []byte(`{"model":"chat","messages":[{"content":"1"}],"output_schema":` + slowSchema + `}`),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
				const heavy = 40 // More than the lane starts ahead.
				cfg := c.Config(strings.Replace(kit.Basic, "provider: test", "provider: test, max_concurrency: 16", 1))
				c.Start(cfg, &kit.Model{}, onChore(func(offset int64, inPool bool) {
					if offset < heavy && inPool {
						time.Sleep(3 * time.Second)
					}
				})).AwaitPartitions(1)
				for range heavy {
					c.Produce(c.Record("", value))
				}
				for _, id := range []string{"while they start", "while they call"} {
					time.Sleep(time.Second)
					answeredWithin(t, c, id, time.Second)
					time.Sleep(time.Minute)
				}
				time.Sleep(5 * time.Minute)
				settled(t, c, heavy+2)
			})
		})
	}
}

func TestSchemasAreNeverCheckedOnTheLoop(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		var mu sync.Mutex
		var places []bool
		c.Start(c.Config(kit.Basic), &kit.Model{}, onChore(func(_ int64, inPool bool) {
			mu.Lock()
			defer mu.Unlock()
			places = append(places, inPool)
		}))
		c.Produce(c.Record("k", []byte(`{"model":"chat","messages":[{"content":"1"}],"output_schema":{"type":"integer"}}`)))
		settled(t, c, 1)
		c.Send("k", "plain")
		settled(t, c, 2)
		// Each request is started, sent and answered.
		if want := []bool{true, false, true, false, false, false}; !slices.Equal(places, want) {
			t.Errorf("in the pool: %v, want %v", places, want)
		}
	})
}

func TestOnlyAReplyThatCallsToolsGoesToThePool(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{Reply: func(_ context.Context, call kit.Call) (*model.Reply, error) {
			if call.Text == "calling" && len(call.Messages) == 1 {
				return kit.CallTools(model.ToolCall{Name: "look", Arguments: "{}"}), nil
			}
			return kit.Say("ok"), nil
		}}
		var pooled atomic.Int32
		c.Start(c.Config(withTool, config.Options{GoTools: []string{"look"}}), m,
			operator.WithTool("look", func(context.Context, string, json.RawMessage) (json.RawMessage, error) { return []byte("1"), nil }),
			onChore(func(_ int64, inPool bool) {
				if inPool {
					pooled.Add(1)
				}
			}))
		c.Send("k", "plain")
		settled(t, c, 1)
		equal(t, "chores for a plain reply", pooled.Load(), 0)
		c.Send("k2", "calling")
		settled(t, c, 2)
		equal(t, "chores for a tool round", pooled.Load(), 1)
	})
}

// Slow commits leave large records unread. Meanwhile the pool begins only a few heavy chores a second,
// unless Kafka has stalled or an ordinary request waits for a slot.
func TestHeavyWorkGivesWayToReadingAndNeverStops(t *testing.T) {
	const slow, stalled = 500 * time.Millisecond, 4 * time.Second
	for name, test := range map[string]struct {
		commitTakes time.Duration
		// toolCalls is a round at a gate with one slot.
		toolCalls int
		givesWay  bool
	}{
		"slow commits":                     {slow, 0, true},
		"stalled commits":                  {stalled, 0, false},
		"an ordinary round at a full gate": {slow, 32, false},
		"a long round at a full gate":      {slow, 33, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
				const requests = 150
				var chores atomic.Int32
				m := &kit.Model{Reply: func(_ context.Context, call kit.Call) (*model.Reply, error) {
					if call.Text == "round" && len(call.Messages) == 1 && test.toolCalls > 0 {
						return kit.CallTools(slices.Repeat([]model.ToolCall{{Name: "look", Arguments: "{}"}}, test.toolCalls)...), nil
					}
					return kit.Say("ok"), nil
				}}
				look := func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
					time.Sleep(time.Second)
					return json.RawMessage("1"), nil
				}
				cfg := c.Config(strings.Replace(withTool, "name: look,", "name: look, max_concurrency: 1,", 1), config.Options{GoTools: []string{"look"}})
				c.Start(cfg, m, operator.WithTool("look", look), onChore(func(_ int64, inPool bool) {
					if inPool {
						chores.Add(1)
					}
				})).AwaitPartitions(1)
				c.Send("round", "round")
				time.Sleep(time.Second)
				c.ControlKey(int16(kmsg.EndTxn), func(kmsg.Request) (kmsg.Response, error, bool) {
					c.SleepControl(func() { time.Sleep(test.commitTakes) })
					return nil, nil, false
				})
				for i := range requests {
					sendLarge(c, fmt.Sprint(i), "chat", 140<<10)
				}
				time.Sleep(test.commitTakes + 100*time.Millisecond)
				before := chores.Load()
				time.Sleep(min(2*test.commitTakes, 2*time.Second))
				if begun := chores.Load() - before; begun < 3 || (begun <= 9) != test.givesWay {
					t.Errorf("%d heavy chores began while records waited", begun)
				}
				settled(t, c, 1+requests)
			})
		})
	}
}

func TestLargeCallsWaitForRoomAndSmallOnesPassThem(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{Reply: func(ctx context.Context, call kit.Call) (*model.Reply, error) {
			if call.Text == "small" {
				return kit.Say("ok"), nil
			}
			return kit.SayAfter(ctx, 10*time.Second, "ok")
		}}
		c.Start(c.Config(kit.Basic+leastMemory), m).AwaitPartitions(1)
		for i := range 25 {
			sendLarge(c, fmt.Sprint(i), "chat", 400<<10)
		}
		time.Sleep(5 * time.Second)
		equal(t, "calls of 1.6 MiB in flight", len(m.Calls()), 10)
		answeredWithin(t, c, "small", time.Second)
		settled(t, c, 26)
		equal(t, "calls", len(m.Calls()), 26)
	})
}

func TestCallLargerThanAllRoomIsNotStarvedByAnotherConnection(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		cfg := c.Config(leastMemory + `
prompts: [{name: p, messages: [{role: user, content: "` + strings.Repeat("{a}", 20) + `"}]}]
chat_model_connections: [{name: main, provider: test, max_concurrency: 2}, {name: other, provider: test}]
chat_model_setups: [{name: chat, connection: main, model: m}, {name: huge, connection: other, model: m, prompt: p}]
`)
		m := &kit.Model{Reply: func(ctx context.Context, _ kit.Call) (*model.Reply, error) {
			return kit.SayAfter(ctx, 2*time.Second, "ok")
		}}
		c.Start(cfg, m).AwaitPartitions(1)
		for i := range 20 {
			if sendLarge(c, fmt.Sprint(i), "chat", 140<<10); i == 0 {
				time.Sleep(time.Second) // So one of the two is always in flight.
			}
		}
		c.Produce(c.Record("huge", fmt.Appendf(nil, `{"id":"huge","model":"huge","prompt_args":{"a":%q}}`, strings.Repeat("x", 500<<10))))
		place := slices.IndexFunc(settled(t, c, 21), func(r *events.ChatResponse) bool { return r.RequestID == "huge" })
		if place > 5 {
			t.Errorf("it was answered after %d others", place)
		}
	})
}

func TestLargeReplyIsReadBackFromTheJournalAfterACrash(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		answer := strings.Repeat("word ", 60_000)
		m := &kit.Model{Reply: func(context.Context, kit.Call) (*model.Reply, error) { return kit.Say(answer), nil }}
		var taking atomic.Bool
		a := c.Start(c.Config(kit.Basic), m, onChore(func(_ int64, inPool bool) {
			if inPool {
				taking.Store(true)
				time.Sleep(5 * time.Second)
			}
		}))
		c.Send("k", "r")
		eventually(t, "the reply is with the pool", taking.Load)
		b := c.Start(c.Config(kit.Basic), m, kit.OnDisk(a.Crash()))
		equal(t, "the answer is whole", settled(t, c, 1)[0].Answer.Content == answer, true)
		equal(t, "calls", len(m.Calls()), 1)
		equal(t, "replays", b.Metric("calls_replayed_total"), 1)
	})
}

func TestLargeToolRoundReachesTheModelWhole(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		const results, size = 12, 300 << 10
		m := &kit.Model{Reply: func(_ context.Context, call kit.Call) (*model.Reply, error) {
			if len(call.Messages) < 2*(1+results) {
				return kit.CallTools(slices.Repeat([]model.ToolCall{{Name: "look", Arguments: "{}"}}, results)...), nil
			}
			whole := 0
			for _, message := range call.Messages {
				if message.Content == message.ToolCallID+strings.Repeat(".", size) {
					whole++
				}
			}
			return kit.Say(fmt.Sprint(whole)), nil
		}}
		look := func(_ context.Context, id string, _ json.RawMessage) (json.RawMessage, error) {
			return fmt.Appendf(nil, `"%s%s"`, id, strings.Repeat(".", size)), nil
		}
		c.Start(c.Config(withTool, config.Options{GoTools: []string{"look"}}), m, operator.WithTool("look", look))
		c.Send("k", "r")
		equal(t, "whole results of both rounds", settled(t, c, 1)[0].Answer.Content, fmt.Sprint(2*results))
	})
}

func TestStopLeavesRequestsThatWaitForThePoolToTheNextOwner(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{}
		a := c.Start(c.Config(kit.Basic), m, onChore(func(int64, bool) { time.Sleep(2 * time.Second) }))
		a.AwaitPartitions(1)
		for i := range 20 {
			sendLarge(c, fmt.Sprint(i), "chat", 140<<10)
		}
		time.Sleep(5 * time.Second)
		began := time.Now()
		if a.Stop(); time.Since(began) > 15*time.Second {
			t.Errorf("the stop took %v", time.Since(began))
		}
		c.Start(c.Config(kit.Basic), m)
		settled(t, c, 20)
		equal(t, "calls", len(m.Calls()), 20)
	})
}

func TestStopSendsNoCallWhosePayloadWasBeingBuilt(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{}
		var chores atomic.Int32
		a := c.Start(c.Config(kit.Basic), m, onChore(func(int64, bool) {
			chores.Add(1)
			time.Sleep(5 * time.Second)
		}))
		sendLarge(c, "r", "chat", 140<<10)
		eventually(t, "the payload is being built", func() bool { return chores.Load() == 2 })
		a.Stop()
		equal(t, "calls", len(m.Calls()), 0)
		c.Start(c.Config(kit.Basic), m)
		settled(t, c, 1)
	})
}

func TestLargeRequestsAreNotReadAgainForEachToolResult(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		var order, heavyChores atomic.Int32
		look := func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
			time.Sleep(time.Duration(order.Add(1)*7%20) * 100 * time.Millisecond)
			return json.RawMessage("1"), nil
		}
		cfg := c.Config(strings.Replace(withTool, "Look.,", "Look., idempotent: true,", 1)+leastMemory, config.Options{GoTools: []string{"look"}})
		c.Start(cfg, looking(1, slices.Repeat([]string{"{}"}, 40)...), operator.WithTool("look", look), onChore(func(_ int64, inPool bool) {
			if inPool {
				heavyChores.Add(1)
			}
		}))
		for _, id := range []string{"a", "b", "c"} { // Only one of them fits among the bodies that are kept.
			sendLarge(c, id, "chat", 900<<10)
		}
		if settled(t, c, 3); heavyChores.Load() > 3*8 {
			t.Errorf("%d heavy chores", heavyChores.Load())
		}
	})
}

func TestSmallRequestWithLargeMemoryOrRouterPromptLeavesTheLoop(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		cfg := c.Config(`
prompts: [{name: p, messages: [{role: user, content: "` + strings.Repeat("{a}", 20) + `"}]}]
chat_model_connections: [{name: main, provider: test}]
chat_model_setups: [{name: chat, connection: main, model: m, memory: true}, {name: wordy, connection: main, model: m, prompt: p}]
model_routers: [{name: auto, candidates: [{name: wordy}, {name: chat}], strategy: {type: rules, rules: [{model: chat, pattern: y}]}}]
`)
		var onLoop atomic.Int32
		m := &kit.Model{Reply: func(context.Context, kit.Call) (*model.Reply, error) { return kit.Say("ok"), nil }}
		c.Start(cfg, m, onChore(func(offset int64, inPool bool) {
			if offset > 0 && !inPool {
				onLoop.Add(1)
			}
		}))
		sendLarge(c, "k", "chat", 300<<10)
		c.Send("k", "remembers")
		c.Produce(c.Record("", fmt.Appendf(nil, `{"model":"auto","prompt_args":{"a":%q}}`, strings.Repeat("x", 20<<10))))
		settled(t, c, 3)
		equal(t, "chores on the loop", onLoop.Load(), 0)
	})
}

func TestRequestExpiresWhileItsPayloadIsBuilt(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *kit.Cluster) {
		m := &kit.Model{}
		c.Start(c.Config(kit.Basic+"max_request_age: 8s"), m, onChore(func(_ int64, inPool bool) {
			if inPool {
				time.Sleep(5 * time.Second)
			}
		})).AwaitPartitions(1)
		sendLarge(c, "r", "chat", 140<<10)
		equal(t, "reason", c.Responses(1)[0].Failure.Reason, events.ReasonExpired)
		equal(t, "calls", len(m.Calls()), 0)
	})
}
