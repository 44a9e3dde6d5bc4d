package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/kafka"
)

// app is what every command shares.
type app struct {
	stdin io.Reader
	// stdout and stderr escape every control character but newline and tab.
	// Pass a table cell through safeText as well.
	stdout, stderr *safeWriter
	// redraw is set when a progress line can be drawn over the last one.
	redraw bool
	logger *slog.Logger

	configFile, brokers, group string
	stateDir, adminListen      string
	logLevel, logFormat        string
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	a := &app{stdin: stdin, stdout: &safeWriter{out: stdout}, stderr: &safeWriter{out: stderr}, redraw: isTerminal(stderr)}
	if a.redraw && isTerminal(stdout) {
		// One writer, so that a result erases the progress line instead of joining it.
		a.stderr = a.stdout
	}
	return a
}

func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configFile, "config", "c", "", "configuration `file` (default $PROCESSOR_CONFIG, or processor.yaml where that exists)")
	flags.StringVar(&a.brokers, "brokers", "", "comma-separated `host:port` list, instead of kafka.brokers")
	flags.StringVar(&a.group, "group", "", "consumer group `name`, instead of kafka.group")
	flags.StringVar(&a.logLevel, "log-level", "", "`level`: debug, info, warn or error (default $PROCESSOR_LOG_LEVEL, or info)")
	flags.StringVar(&a.logFormat, "log-format", "", "`format`: text or json (default $PROCESSOR_LOG_FORMAT, or text)")
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-level", completeFrom("debug", "info", "warn", "error"))
	_ = root.RegisterFlagCompletionFunc("log-format", completeFrom("text", "json"))
}

func completeFrom(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) setUpLogging() error {
	a.logLevel = cmp.Or(a.logLevel, os.Getenv("PROCESSOR_LOG_LEVEL"))
	a.logFormat = strings.ToLower(cmp.Or(a.logFormat, os.Getenv("PROCESSOR_LOG_FORMAT"), "text"))
	name := strings.Replace(strings.ToLower(cmp.Or(a.logLevel, "info")), "warning", "warn", 1)
	var level slog.Level
	if level.UnmarshalText([]byte(name)) != nil {
		return usagef("the log level %q is not debug, info, warn or error", a.logLevel)
	}
	if a.logFormat != "text" && a.logFormat != "json" {
		return usagef("the log format %q is not text or json", a.logFormat)
	}
	a.logger = a.newLogger(level)
	return nil
}

func (a *app) newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

// connect returns a client that a broker has answered, or within seconds an error
// that names the cause. Pass the client's later errors through kafka.Explain.
func (a *app) connect(ctx context.Context, cfg *config.Config, extra ...kgo.Opt) (*kgo.Client, error) {
	opts, err := kafka.ClientOptions(cfg.Kafka)
	if err != nil {
		return nil, &usageError{err}
	}
	client, err := kgo.NewClient(append(opts, extra...)...)
	if err != nil {
		return nil, usagef("kafka: %w", err)
	}
	if err := kafka.Ping(ctx, client, cfg.Kafka); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// notef prints a line for the user on stderr.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, fmt.Sprintf(format, args...))
}

// printJSON prints a result as one line.
func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
