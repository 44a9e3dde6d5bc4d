// Command embed runs the operator inside a program of its own, with a custom
// routing executor and a tool written in Go. It links only the openai provider.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/chatprocessor/chat-processor/pkg/model/openai"
	"github.com/chatprocessor/chat-processor/pkg/operator"
)

//go:embed processor.yaml
var configuration string

func main() {
	if err := run(); err != nil {
		slog.Error("stopped", "cause", err)
		os.Exit(1)
	}
}

func run() error {
	op, err := operator.New(
		operator.WithConfig(configuration),
		operator.WithProvider("openai", openai.New),
		operator.WithExecutor("by-plan", func(int32) operator.Executor { return byPlan }),
		operator.WithTool("current_time", currentTime),
	)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return op.Run(ctx)
}

// byPlan sends paying customers to the large model, and abstains for everyone else.
func byPlan(_ context.Context, req operator.RouteRequest) (operator.RouteDecision, error) {
	var customer struct {
		Plan string `json:"plan"`
	}
	if json.Unmarshal(req.UserContext, &customer) == nil && customer.Plan == "pro" {
		return operator.RouteDecision{Model: "large", Reason: "pro plan"}, nil
	}
	return operator.RouteDecision{}, nil
}

func currentTime(context.Context, string, json.RawMessage) (json.RawMessage, error) {
	return json.Marshal(time.Now().UTC())
}
