// Command processor runs LLM chat requests from Kafka exactly once.
package main

import (
	"os"

	"github.com/chatprocessor/chat-processor/internal/cli"
)

func main() {
	os.Exit(cli.Run(cli.SignalContext(os.Stderr), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
