package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// marker starts every text that must not leak. It is lower case and letters only, so it would pass for a label or an error code.
const marker = "zebrafish"

// plantedReplies has what the provider says to each request, with MARKER in every field that is its to fill.
var plantedReplies = map[string]struct {
	status int
	body   string
}{
	"answered":  {200, `{"id":"MARKER","model":"mock","choices":[{"message":{"role":"assistant","content":"MARKERreply"},"finish_reason":"stop"}]}`},
	"truncated": {200, `{"choices":[{"message":{"role":"assistant","content":"MARKERreply"},"finish_reason":"length"}]}`},
	"refused":   {200, `{"choices":[{"message":{"role":"assistant","refusal":"MARKERreply"},"finish_reason":"stop"}]}`},
	"tool":      {200, `{"choices":[{"message":{"role":"assistant","tool_calls":[{"id":"MARKER","function":{"name":"MARKER","arguments":"{MARKER"}}]},"finish_reason":"tool_calls"}]}`},
	"garbage":   {200, `MARKERreply`},
	"inside":    {200, `{"error":{"message":"MARKERerror","code":"MARKERcode"}}`},
	"failing":   {500, `{"error":{"message":"MARKERerror","type":"MARKERtype","code":"MARKERcode"}}`},
	"page":      {502, `<html>MARKERerror</html>`},
	"invalid":   {400, `{"error":{"message":"MARKERerror","param":"MARKER"}}`},
	"wrong-key": {401, `{"error":{"message":"Incorrect API key: MARKERkey"}}`},
}

// contentStaysInTopics plants a marker in prompts, replies, errors and the API key, and looks for it in all that an operator sees.
func contentStaysInTopics(t *testing.T, c cluster) {
	provider := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var call modelCall
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil || r.Header.Get("Authorization") != "Bearer "+marker+"key" {
			t.Errorf("a call lacks the planted key, or is unreadable: %v", err)
			return
		}
		reply := plantedReplies[strings.TrimPrefix(call.Messages[1].Content, marker+"prompt ")]
		w.Header().Set("X-Request-Id", marker)
		w.WriteHeader(reply.status)
		fmt.Fprint(w, strings.ReplaceAll(reply.body, "MARKER", marker))
	})
	g := newGroup(t, c, "PROCESSOR_LOG_LEVEL=debug")
	g.configure(fmt.Sprintf(`
max_retries: 1
retry_wait_interval: 10ms
chat_model_connections: [{name: main, provider: openai, base_url: %q, api_key: %[2]skey}]
chat_model_setups: [{name: chat, connection: main, model: mock, prompt: intro}]
prompts: [{name: intro, messages: [{role: system, content: %[2]sprompt}]}]
`, provider, marker))
	g.send(marker + "prompt is not JSON")
	for id := range plantedReplies {
		g.send(chatRequest(id, marker+"prompt "+id))
	}
	a := g.newInstance().start()
	a.awaitMetric(`requests_total{status="success"}`, 1)
	a.awaitMetric(`requests_total{status="failed"}`, len(plantedReplies)-1)

	// Each place must show something of this work, so that an empty one cannot pass.
	look := func(place, text, proof string) {
		t.Helper()
		if !strings.Contains(text, proof) {
			t.Errorf("%s lacks %q:\n%.2000s", place, proof, text)
		}
		if at := strings.Index(strings.ToLower(text), marker); at >= 0 {
			t.Errorf("%s has the marker: %.400s", place, text[max(0, at-200):])
		}
	}
	pages := map[string]string{"/metrics": `reason="retry_exhausted"`, "/api/status": "http_status"}
	for id := range plantedReplies {
		pages["/api/timeline?id="+id] = "chat"
	}
	for path, proof := range pages {
		_, page := a.get(path)
		look(path, page, proof)
	}
	g.answers(a, len(plantedReplies))
	look("the log", a.stderr.String()+a.stdout.String(), "retrying a model call")
	look("the events topic", wholeText(g.read("events")), "_retry_event")

	letters := wholeText(g.read("dead_letters"))
	if !strings.Contains(wholeText(g.read("responses")), marker+"reply") || !strings.Contains(letters, marker+"error") {
		t.Error("the reply or the provider's error did not reach the topic where it belongs")
	}
	if strings.Contains(letters+wholeText(g.read("responses"))+wholeText(g.read("history"))+wholeText(g.read("changelog")), marker+"key") {
		t.Error("a topic has the API key")
	}
}

func wholeText(records []*kgo.Record) string {
	var text strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "%s %s %s\n", r.Key, r.Headers, r.Value)
	}
	return text.String()
}
