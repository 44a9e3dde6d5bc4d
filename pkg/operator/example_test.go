package operator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/pkg/events"
	"github.com/chatprocessor/chat-processor/pkg/model"
	"github.com/chatprocessor/chat-processor/pkg/operator"
)

// parrot is a provider that repeats the last message. When it has a tool, it first calls that.
type parrot struct{}

func (parrot) Chat(_ context.Context, req *model.Request) (*model.Reply, error) {
	last := req.Messages[len(req.Messages)-1]
	answer := model.Message{Role: model.RoleAssistant, Content: req.Model + " says " + last.Content}
	if len(req.Tools) > 0 && last.Role == model.RoleUser {
		answer.ToolCalls = []model.ToolCall{{Name: req.Tools[0].Name, Arguments: `{"a": 2, "b": 3}`}}
	}
	return &model.Reply{Message: answer, Finish: model.FinishComplete}, nil
}

func newParrot(model.Connection) (model.Provider, error) { return parrot{}, nil }

func ExampleWithProvider() {
	fmt.Println(ask("hello", `
chat_model_connections: [{name: main, provider: parrot}]
chat_model_setups: [{name: chat, connection: main, model: polly}]`,
		operator.WithProvider("parrot", newParrot),
	))
	// Output: polly says hello
}

func ExampleWithExecutor() {
	byLength := func(_ context.Context, req operator.RouteRequest) (operator.RouteDecision, error) {
		if len(strings.Fields(req.Messages[0].Content)) > 2 {
			return operator.RouteDecision{Model: "large", Reason: "a long question"}, nil
		}
		return operator.RouteDecision{}, nil // The router's default answers.
	}
	fmt.Println(ask("why is that so", `
chat_model_connections: [{name: main, provider: parrot}]
chat_model_setups: [{name: small, connection: main, model: budgie}, {name: large, connection: main, model: macaw}]
model_routers:
  - name: chat
    candidates: [{name: small, description: Short questions}, {name: large, description: Long ones}]
    strategy: {type: custom, executor: by-length}`,
		operator.WithProvider("parrot", newParrot),
		operator.WithExecutor("by-length", func(int32) operator.Executor { return byLength }),
	))
	// Output: macaw says why is that so
}

func ExampleWithTool() {
	add := func(_ context.Context, _ string, arguments json.RawMessage) (json.RawMessage, error) {
		var terms struct{ A, B int }
		if err := json.Unmarshal(arguments, &terms); err != nil {
			return nil, err
		}
		return json.Marshal(terms.A + terms.B)
	}
	fmt.Println(ask("what is 2 + 3", `
chat_model_connections: [{name: main, provider: parrot}]
chat_model_setups: [{name: chat, connection: main, model: polly, tools: [add]}]
tools: [{name: add, description: Add two numbers., parameters: {type: object}, idempotent: true}]`,
		operator.WithProvider("parrot", newParrot),
		operator.WithTool("add", add),
	))
	// Output: polly says 5
}

// ask runs an operator against an in-process broker for as long as one request takes.
func ask(text, yaml string, options ...operator.Option) string {
	broker := check(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "chat-requests", "chat-responses")))
	defer broker.Close()
	dir := check(os.MkdirTemp("", "state"))
	defer func() { _ = os.RemoveAll(dir) }()
	yaml += fmt.Sprintf("\nkafka: {brokers: [%q]}\nstate: {dir: %q}\nadmin: {listen: off}", broker.ListenAddrs()[0], dir)
	op := check(operator.New(append(options, operator.WithConfig(yaml), operator.WithLogger(slog.New(slog.DiscardHandler)))...))

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() {
		err := op.Run(ctx)
		stop()
		stopped <- err
	}()

	client := check(kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.ConsumeTopics("chat-responses"), kgo.FetchIsolationLevel(kgo.ReadCommitted())))
	defer client.Close()
	request := events.ChatRequest{ID: "1", Model: "chat", Messages: []events.Message{{Role: "user", Content: text}}}
	client.Produce(ctx, &kgo.Record{Topic: "chat-requests", Value: request.Encode()}, nil)
	responses := client.PollFetches(ctx).Records()
	stop()
	return check(events.DecodeChatResponse(check(responses, <-stopped)[0].Value)).Answer.Content
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
