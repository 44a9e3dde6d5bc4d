package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// startToolCaller is a model that calls the tools which the user lists, in one round, and then lists their results.
func startToolCaller(t *testing.T) *mockModel {
	model := &mockModel{}
	model.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		var call modelCall
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
			t.Error(err)
			return
		}
		model.calls.Add(1)
		var parts []string
		if call.last().Role == "tool" {
			for _, result := range call.Messages[2:] {
				parts = append(parts, result.Content)
			}
			modelReply{Content: strings.Join(parts, ", ")}.write(w)
			return
		}
		for name := range strings.FieldsSeq(call.last().Content) {
			parts = append(parts, fmt.Sprintf(`{"id":"call_%s","type":"function","function":{"name":%[1]q,"arguments":"{}"}}`, name))
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant","tool_calls":[%s]},"finish_reason":"tool_calls"}]}`, strings.Join(parts, ","))
	})
	return model
}

// toolLog has the Idempotency-Key of each call of each tool.
type toolLog struct {
	mu   sync.Mutex
	keys map[string][]string
}

// add reports whether this is the tool's first call.
func (l *toolLog) add(tool, key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys[tool] = append(l.keys[tool], key)
	return len(l.keys[tool]) == 1
}

func (l *toolLog) calls() map[string][]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.keys)
}

// answers waits until the instance's group has drained, stops it, and returns so many responses by request id.
func (g *group) answers(only *instance, requests int) map[string]answer {
	g.t.Helper()
	slowly(g.t, "the group to drain", g.drained)
	only.stop()
	g.verify(requests)
	answers, records := map[string]answer{}, g.read("responses")
	for _, r := range records {
		a, err := decodeAnswer(r.Value)
		must(g.t, err)
		answers[a.RequestID] = a
	}
	if len(records) != requests || len(answers) != requests {
		g.t.Fatalf("%d responses to %d requests, want %d of each", len(records), len(answers), requests)
	}
	return answers
}

// killDuringHTTPTools kills the instance when two of a round's three tools have answered.
func killDuringHTTPTools(t *testing.T, c cluster) {
	log := toolLog{keys: map[string][]string{}}
	tools := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // The server notices a hang-up only after the body.
		name := r.URL.Path[1:]
		if first := log.add(name, r.Header.Get("Idempotency-Key")); first && name == "slow" {
			<-r.Context().Done()
		}
		fmt.Fprint(w, name+" done")
	})
	g, model := newGroup(t, c), startToolCaller(t)
	g.configure(model.config("tools: [one, slow, two]", fmt.Sprintf(
		`tools: [{name: one, url: "%[1]s/one"}, {name: slow, url: "%[1]s/slow"}, {name: two, url: "%[1]s/two"}]`, tools)))
	g.send(chatRequest("round", "one slow two"))
	a := g.newInstance().start()
	a.awaitMetric(`tool_calls_total{outcome="success",tool="one"}`, 1)
	a.awaitMetric(`tool_calls_total{outcome="success",tool="two"}`, 1)
	eventually(t, "all three calls", func() bool { return len(log.calls()) == 3 })
	a.kill()

	if got := g.answers(a.start(), 1)["round"]; got.Response.Content != "one done, slow done, two done" {
		t.Errorf("the response is %+v, want the three results in the order of their calls", got)
	}
	calls := log.calls()
	if len(calls["one"]) != 1 || len(calls["two"]) != 1 || len(calls["slow"]) != 2 || calls["slow"][0] != calls["slow"][1] {
		t.Errorf("the calls had the ids %q, want only the slow one again, under its id", calls)
	}
	ids := slices.Concat(calls["one"], calls["two"], calls["slow"])
	if slices.Sort(ids); len(slices.Compact(ids)) != 3 || ids[0] == "" {
		t.Errorf("the calls had the ids %q, want one for each tool", calls)
	}
	if got := model.calls.Load(); got != 2 {
		t.Errorf("%d model calls, want 2", got)
	}
}

// killDuringMCPCalls kills the instance with two calls unanswered, of which one is marked idempotent.
func killDuringMCPCalls(t *testing.T, c cluster) {
	log := toolLog{keys: map[string][]string{}}
	startServer := func(tool string) string {
		server := mcp.NewServer(&mcp.Implementation{Name: tool}, nil)
		server.AddTool(&mcp.Tool{Name: tool, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				if first := log.add(tool, ""); first {
					<-t.Context().Done()
				}
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: tool + " done"}}}, nil
			})
		return serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil).ServeHTTP)
	}
	g := newGroup(t, c)
	g.configure(startToolCaller(t).config("tools: [payments, docs]", fmt.Sprintf(
		`mcp_servers: [{name: payments, url: %q}, {name: docs, url: %q, idempotent: true}]`, startServer("refund"), startServer("search"))))
	g.send(chatRequest("unsafe", "refund"))
	g.send(chatRequest("safe", "search"))
	a := g.newInstance().start()
	eventually(t, "both calls", func() bool { return len(log.calls()) == 2 })
	a.kill()

	answers, calls := g.answers(a.start(), 2), log.calls()
	if got := answers["unsafe"]; got.Status != "FAILED" || got.Failure.Reason != "replay_unsafe" || len(calls["refund"]) != 1 {
		t.Errorf("after %d refunds the response is %+v, want one refund and replay_unsafe", len(calls["refund"]), got)
	}
	if got := answers["safe"]; got.Response.Content != "search done" || len(calls["search"]) != 2 {
		t.Errorf("after %d searches the response is %+v, want two searches and the result", len(calls["search"]), got)
	}
}
