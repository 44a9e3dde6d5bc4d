package action

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/chatprocessor/chat-processor/pkg/model"
)

// conversation is the prompt, the memory, the request's messages and the
// finished tool rounds. Appending to it copies, so a call in flight is safe.
func (r *Run) conversation() []model.Message {
	if r.messages == nil {
		prompt, _ := r.splitPrompt()
		messages := make([]model.Message, 0, len(r.setup().Prompt)+len(r.req.Messages)+len(r.transcript.history))
		messages = r.appendPrompt(messages, prompt)
		for _, turn := range r.recall() {
			messages = append(messages, turn...)
		}
		r.messages = append(r.appendQuestion(messages), r.transcript.history...)
	}
	return slices.Clip(r.messages)
}

// splitPrompt takes the prompt's closing user message as the question of a
// request that has no messages. Memory goes before it, or the conversation would
// end with an old answer.
func (r *Run) splitPrompt() (prompt, question []model.Message) {
	prompt = r.setup().Prompt
	if last := len(prompt) - 1; len(r.req.Messages) == 0 && last >= 0 && prompt[last].Role == model.RoleUser {
		return prompt[:last], prompt[last:]
	}
	return prompt, nil
}

func (r *Run) appendQuestion(messages []model.Message) []model.Message {
	_, question := r.splitPrompt()
	return r.appendRequest(r.appendPrompt(messages, question))
}

func (r *Run) appendPrompt(messages, prompt []model.Message) []model.Message {
	for _, template := range prompt {
		messages = append(messages, model.Message{Role: template.Role, Content: render(template.Content, r.req.PromptArgs)})
	}
	return messages
}

func (r *Run) appendRequest(messages []model.Message) []model.Message {
	var toolNames map[string]string
	for _, given := range r.req.Messages {
		message := model.Message{Role: model.Role(given.Role), Content: given.Content, ToolCallID: given.ToolCallID, ToolName: toolNames[given.ToolCallID]}
		if len(given.ToolCalls) > 0 {
			toolNames = make(map[string]string, len(given.ToolCalls))
		}
		for _, call := range given.ToolCalls {
			message.ToolCalls = append(message.ToolCalls, model.ToolCall{ID: call.ID, OriginalID: call.OriginalID, Name: call.Name, Arguments: string(call.Arguments)})
			if call.ID != "" {
				toolNames[call.ID] = call.Name
			}
		}
		messages = append(messages, message)
	}
	return messages
}

// render replaces each {name} that args has. It never reads what it has put in.
func render(template string, args map[string]json.RawMessage) string {
	if len(args) == 0 {
		return template
	}
	var text strings.Builder
	copied, open := 0, -1
	for i := range len(template) {
		switch {
		case template[i] == '{':
			open = i
		case template[i] == '}' && open >= 0:
			if value, ok := args[template[open+1:i]]; ok {
				text.Grow(len(template) - copied + len(value))
				text.WriteString(template[copied:open])
				text.WriteString(plainText(value))
				copied = i + 1
			}
			open = -1
		}
	}
	if copied == 0 {
		return template
	}
	text.WriteString(template[copied:])
	return text.String()
}

// plainText is a JSON string's text, or any other value's JSON with every digit.
func plainText(value json.RawMessage) string {
	if len(value) < 2 || value[0] != '"' {
		return string(value)
	}
	if !slices.Contains(value, '\\') && value[len(value)-1] == '"' {
		return string(value[1 : len(value)-1])
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
