package metrics

import (
	"slices"

	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/pkg/events"
)

// startAtZero makes the series that are known in advance. Prometheus sees no
// increase in a series that is born at 1, so an alert would miss the first failure.
func (w *work) startAtZero(cfg *config.Config) {
	attemptFailures := []events.Reason{
		events.ReasonHTTPStatus, events.ReasonTransport, events.ReasonResponseFailed, events.ReasonProtocol,
		events.ReasonInvalidRequest, events.ReasonAuthentication, events.ReasonAttemptTimeout, events.ReasonIdleTimeout,
		events.ReasonInvalidOutput, events.ReasonTruncated, events.ReasonRefused, events.ReasonResponseTooLarge,
	}
	requestFailures := slices.Concat(attemptFailures, []events.Reason{
		events.ReasonRetryExhausted, events.ReasonRetryBudget, events.ReasonRetryDisabled, events.ReasonReplayUnsafe,
		events.ReasonRouting, events.ReasonToolFailed, events.ReasonToolRoundsExceeded, events.ReasonExpired,
	})
	w.requests.WithLabelValues("failed")
	w.requests.WithLabelValues("ignored")
	for _, reason := range requestFailures {
		w.failures.WithLabelValues(string(reason))
		w.deadLetters.WithLabelValues(string(reason))
	}
	for _, reason := range []string{
		"null_value", "not_json", "invalid_utf8", "too_large", "too_deep", "wrong_type", "invalid_event",
		"id_conflict", "unexpected_tool_response",
	} {
		w.deadLetters.WithLabelValues(reason)
	}
	for _, connection := range cfg.Connections {
		w.connectionAtZero(connection.Name, attemptFailures)
	}
	for _, setup := range cfg.Setups {
		w.tokens.WithLabelValues(setup.Name, "input")
		w.tokens.WithLabelValues(setup.Name, "output")
		w.cost.WithLabelValues(setup.Name)
	}
	for _, tool := range cfg.Tools {
		w.toolDuration.WithLabelValues(tool.Name)
		for _, outcome := range []string{"success", "error", "timeout", "invalid", "unknown"} {
			w.toolCalls.WithLabelValues(tool.Name, outcome)
		}
	}
	for i := range cfg.Routers {
		w.routerAtZero(&cfg.Routers[i])
	}
}

func (w *work) connectionAtZero(name string, failures []events.Reason) {
	w.retries.WithLabelValues(name)
	w.retryWait.WithLabelValues(name)
	w.callDuration.WithLabelValues(name)
	w.attempts.WithLabelValues(name, "success")
	for _, reason := range failures {
		w.attempts.WithLabelValues(name, string(reason))
	}
}

func (w *work) routerAtZero(router *config.Router) {
	w.decisionDuration.WithLabelValues(router.Name)
	source := "strategy"
	if router.Strategy.Type == "llm_judge" {
		source = "llm_judge"
	}
	w.decisions.WithLabelValues(router.Name, router.DefaultModel, "default")
	for _, candidate := range router.Candidates {
		w.decisions.WithLabelValues(router.Name, candidate.Name, source)
		if router.Fallback {
			w.decisions.WithLabelValues(router.Name, candidate.Name, "fallback")
		}
	}
}
