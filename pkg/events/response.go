package events

import (
	"cmp"
	"encoding/json"
	"time"
)

// DecodeChatResponse reads a response. One without a status, as Flink writes them, has succeeded.
func DecodeChatResponse(data []byte) (*ChatResponse, error) {
	event, err := decodeStrictly(data, typeChatResponse, (*ChatResponse).readAttribute)
	if err != nil {
		return nil, err
	}
	response := &event.attributes
	response.ID = event.id
	response.Status = cmp.Or(response.Status, StatusSuccess)
	switch {
	case response.RequestID == "":
		return nil, invalidEvent("request_id is missing")
	case response.Status != StatusSuccess && response.Status != StatusFailed:
		return nil, invalidEvent("status must be SUCCESS or FAILED")
	case response.Status == StatusSuccess && response.Answer == nil:
		return nil, invalidEvent("response is missing")
	}
	return response, nil
}

func (r *ChatResponse) readAttribute(p *parser, name []byte) bool {
	switch string(name) {
	case "request_id":
		r.RequestID, r.NumericRequestID = p.id()
	case "status":
		r.Status = Status(p.text())
	case "error":
		r.Error = p.text()
	case "response":
		r.Answer = p.answer()
	case "failure":
		if value := p.raw(); value != nil && json.Unmarshal(value, &r.Failure) != nil {
			p.reject(value, "must be a failure object")
		}
	case "retry_count":
		r.RetryCount = int(p.integer())
	case "total_retry_wait_sec":
		r.TotalRetryWait = max(r.TotalRetryWait, time.Duration(p.integer())*time.Second)
	case "total_retry_wait_ms":
		r.TotalRetryWait = max(r.TotalRetryWait, time.Duration(p.integer())*time.Millisecond)
	case "user_context":
		r.UserContext = p.raw()
	case "redrive_of":
		r.RedriveOf, _ = p.id()
	default:
		return false
	}
	return true
}

func (p *parser) answer() *Answer {
	if p.peek() == 'n' {
		p.value()
		return nil
	}
	answer := new(Answer)
	for name := range p.members() {
		switch string(name) {
		case "content", "blocks":
			answer.Content = cmp.Or(p.content(), answer.Content)
		case "extra_args":
			answer.readExtraArgs(p)
		default:
			p.value()
		}
	}
	return answer
}

func (a *Answer) readExtraArgs(p *parser) {
	for name := range p.members() {
		switch string(name) {
		case "model_name":
			a.ModelName = p.text()
		case "promptTokens":
			a.PromptTokens = p.integer()
		case "completionTokens":
			a.CompletionTokens = p.integer()
		case "finish_reason":
			a.FinishReason = p.text()
		case "structured_output":
			a.StructuredOutput = compact(p.value())
		default:
			p.value()
		}
	}
}

// Encode writes the response as a _chat_response_event.
func (r *ChatResponse) Encode() []byte {
	size := len(r.UserContext)
	if r.Answer != nil {
		size += len(r.Answer.Content) + len(r.Answer.StructuredOutput)
	}
	request := identifier{r.RequestID, r.NumericRequestID}
	w := newEvent(size, typeChatResponse, identifier{text: r.ID}, request)
	w.id("request_id", request)
	w.text("status", string(r.Status))
	if r.Error == "" {
		w.literal("error", "null")
	} else {
		w.text("error", r.Error)
	}
	w.answer(r.Answer)
	if r.Failure != nil {
		w.failure(r.Failure)
	}
	w.integer("retry_count", int64(r.RetryCount))
	w.integer("total_retry_wait_sec", int64(r.TotalRetryWait/time.Second))
	w.integer("total_retry_wait_ms", r.TotalRetryWait.Milliseconds())
	w.optionalRaw("user_context", r.UserContext)
	w.optionalText("redrive_of", r.RedriveOf)
	return w.finish()
}

func (w *writer) answer(answer *Answer) {
	if answer == nil {
		w.literal("response", "null")
		return
	}
	w.open("response", '{')
	w.text("role", "assistant")
	w.text("content", answer.Content)
	w.literal("tool_calls", "[]")
	w.open("extra_args", '{')
	w.text("model_name", answer.ModelName)
	w.integer("promptTokens", answer.PromptTokens)
	w.integer("completionTokens", answer.CompletionTokens)
	w.text("finish_reason", answer.FinishReason)
	w.optionalRaw("structured_output", answer.StructuredOutput)
	w.close('}')
	w.close('}')
}

func (w *writer) failure(failure *Failure) {
	w.open("failure", '{')
	w.failureFields(failure)
	w.close('}')
}

func (w *writer) failureFields(failure *Failure) {
	w.text("route", cmp.Or(failure.Route, unknown))
	w.optionalText("reason", string(failure.Reason))
	w.optionalText("last_attempt_reason", string(failure.LastAttemptReason))
	if upstream := failure.Upstream; upstream != nil {
		w.open("upstream", '{')
		w.text("error_type", knownCode(upstream.ErrorType))
		w.text("code", knownCode(upstream.Code))
		if upstream.HTTPStatus != 0 {
			w.integer("http_status", int64(upstream.HTTPStatus))
		}
		w.close('}')
	}
	w.open("accounting", '{')
	w.integer("attempts", int64(failure.Accounting.Attempts))
	w.integer("completed_backoff_ms", failure.Accounting.CompletedBackoffMS)
	w.integer("elapsed_ms", failure.Accounting.ElapsedMS)
	w.close('}')
}
