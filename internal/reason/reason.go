// Package reason lists the reasons that attempts, requests and dead letters can have.
package reason

import "github.com/chatprocessor/chat-processor/pkg/events"

// OfAttempts returns the ways in which one attempt can fail.
func OfAttempts() []events.Reason {
	return []events.Reason{
		events.ReasonHTTPStatus, events.ReasonTransport, events.ReasonResponseFailed, events.ReasonProtocol,
		events.ReasonInvalidRequest, events.ReasonAuthentication, events.ReasonAttemptTimeout, events.ReasonIdleTimeout,
		events.ReasonInvalidOutput, events.ReasonTruncated, events.ReasonRefused, events.ReasonResponseTooLarge,
	}
}

// OfRequests returns the ways in which a request can fail.
func OfRequests() []events.Reason {
	return append(OfAttempts(),
		events.ReasonRetryExhausted, events.ReasonRetryBudget, events.ReasonRetryDisabled, events.ReasonReplayUnsafe,
		events.ReasonRouting, events.ReasonToolFailed, events.ReasonToolRoundsExceeded, events.ReasonExpired)
}

// OfDeadLetters adds those of records that get no response.
func OfDeadLetters() []string {
	reasons := []string{
		"null_value", "not_json", "invalid_utf8", "too_large", "too_deep", "wrong_type", "invalid_event",
		"id_conflict", "unexpected_tool_response",
	}
	for _, reason := range OfRequests() {
		reasons = append(reasons, string(reason))
	}
	return reasons
}
