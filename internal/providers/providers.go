// Package providers lists the built-in model providers. Importing it links every SDK.
package providers

import (
	"github.com/chatprocessor/chat-processor/pkg/model"
	"github.com/chatprocessor/chat-processor/pkg/model/openai"
)

// All returns each provider's factory under its name in the configuration.
func All() map[string]model.Factory {
	return map[string]model.Factory{
		"openai":       openai.New,
		"azure_openai": openai.NewAzure,
		"ollama":       openai.NewOllama,
	}
}
