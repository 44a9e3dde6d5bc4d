package operator_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/record"
	"github.com/chatprocessor/chat-processor/internal/testkit"
	"github.com/chatprocessor/chat-processor/pkg/events"
	"github.com/chatprocessor/chat-processor/pkg/model"
)

func TestBadRecordsBecomeDeadLettersAndBlockNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *testkit.Cluster) {
		m := &testkit.Model{}
		a := c.Start(c.Config(testkit.Basic), m)
		inputs := []struct {
			value  []byte
			reason string
		}{
			{testkit.Request("r", "chat", "hi"), ""},
			{[]byte(`{"id":"r","model":"chat","messages":[{"content":"hi"}]}`), ""},
			{testkit.Request("r", "chat", "other"), "id_conflict"},
			{[]byte("not json"), "not_json"},
			{nil, "null_value"},
			{[]byte("{\"model\":\"\xff\"}"), "invalid_utf8"},
			{testkit.Request(strings.Repeat("i", 200_000), "chat", "hi"), "too_large"},
			{testkit.Request("unknown", "nobody", "hi"), "invalid_request"},
			{testkit.Request("same body", "chat", "hi"), ""},
		}
		for _, input := range inputs {
			sent := c.Record("k", input.value)
			sent.Headers = []kgo.RecordHeader{{Key: "tenant", Value: []byte("t1")}, {Key: "source.topic", Value: []byte("upstream")}}
			c.Produce(sent)
		}
		responses := c.Responses(3)
		equal(t, "order", fmt.Sprint(responses[0].RequestID, ",", responses[1].RequestID, ",", responses[2].RequestID), "r,unknown,same body")
		equal(t, "header of a response", testkit.Header(c.Read(testkit.Responses)[0], "tenant"), "t1")
		letters := map[string]*kgo.Record{}
		for _, letter := range c.Read(testkit.DeadLetters) {
			letters[testkit.Header(letter, "source.offset")] = letter
		}
		equal(t, "dead letters", len(letters), 6)
		for offset, input := range inputs {
			if letter := letters[fmt.Sprint(offset)]; letter != nil {
				equal(t, "reason", testkit.Header(letter, "error.reason"), input.reason)
				equal(t, "the producer's header, then ours", string(letter.Headers[1].Value)+" "+testkit.Header(letter, "source.topic"), "upstream chat-requests")
				equal(t, "the original", fmt.Sprintf("%s %#v %s", letter.Key, letter.Value, testkit.Header(letter, "tenant")), fmt.Sprintf("k %#v t1", input.value))
			}
		}
		a.Stop()
		equal(t, "duplicates_total", a.Metric("duplicates_total"), 1)
		equal(t, "calls", len(m.Calls()), 2)
	})
}

func TestRetentionEndsDeduplicationAndEmptiesTheState(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *testkit.Cluster) {
		cfg := testkit.Basic + "state: {retention: 2m}"
		a := c.Start(c.Config(cfg), &testkit.Model{})
		c.SendMany("r", 1500, 10)
		c.Responses(1500)
		a.Stop()
		c.Start(c.Config(cfg), &testkit.Model{})
		c.Send("key0", "r0")
		settled(t, c, 1500)
		time.Sleep(2 * time.Minute)
		live := map[string]bool{}
		for _, change := range c.Read(testkit.Changelog) {
			if live[string(change.Key)] = true; change.Value == nil || change.Key[0] == record.KindPlan {
				delete(live, string(change.Key))
			}
		}
		equal(t, "live rows", fmt.Sprint(live), "map[b:true g:true m:true]")
		c.Send("key0", "r0")
		settled(t, c, 1501)
	})
}

func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()[:size]
}

func TestReplyTooLargeForTheTopicHarmsNoOther(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *testkit.Cluster) {
		c.Start(c.Config(testkit.Basic), &testkit.Model{Answer: func(ctx context.Context, call testkit.Call) (*model.Reply, error) {
			if call.Text == "r5" {
				call.Text = noise(2 << 20)
			}
			return testkit.SayAfter(ctx, time.Second, call.Text)
		}})
		c.SendMany("r", 10, 10)
		for _, response := range c.Responses(10) {
			if response.RequestID == "r5" {
				equal(t, "reason", response.Failure.Reason, events.ReasonResponseTooLarge)
			} else {
				equal(t, "answer", response.Answer.Content, response.RequestID)
			}
		}
	})
}

func TestRequestLargerThanEveryOtherTopic(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *testkit.Cluster) {
		deleteTopics(t, c, testkit.Requests)
		_, err := c.Admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new("8000000")}, testkit.Requests)
		must(t, err)
		for _, topic := range []string{testkit.Responses, testkit.DeadLetters} {
			_, err = c.Admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new("20000")}, topic)
			must(t, err)
		}
		text, m := noise(3<<20), failing(1)
		large, unreadable := c.Record("k", testkit.Request("r", "chat", text)), c.Record("k", []byte(text))
		large.Headers = []kgo.RecordHeader{{Key: "large", Value: []byte(noise(30_000))}}
		c.Produce(large, unreadable)
		a := c.Start(c.Config(testkit.Basic), m)
		awaitCalls(t, m, 1)
		a.Stop()
		c.Start(c.Config(testkit.Basic), m)
		settled(t, c, 1)
		equal(t, "calls with the whole text", m.Count(text), 2)
		letter := c.Await(testkit.DeadLetters, 1)[0]
		equal(t, "the dead letter", fmt.Sprint(len(letter.Value), " ", testkit.Header(letter, "error.value_omitted"), " ", testkit.Header(letter, "source.offset")), "0 true 1")
	})
}
