package cli

import (
	"context"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/chatprocessor/chat-processor/internal/kafka"
)

const loopback = "127.0.0.1"

func (a *app) devCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run an embedded broker and the processor for other clients",
		Long: `Run an embedded broker and the processor on 127.0.0.1 until SIGTERM or SIGINT, and
print the addresses of the broker and the status page.

It calls the configured models, or simulated ones when there is no configuration.
Topics and state are kept in memory and lost at exit. Never use it in production.

The ports are those of kafka.brokers and admin.listen, so that the other commands
find it with the same configuration. A free port stands in for one that is taken.`,
		Example: `  processor dev
  processor dev --port 19092 --config examples/reviews/processor.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			e, err := a.newEmbedded()
			if err != nil {
				return err
			}
			if e.brokerPort, err = a.choosePort(cmd, "port", e.cfg.Kafka.Brokers[0]); err != nil {
				return err
			}
			adminPort, err := a.choosePort(cmd, "admin-port", e.cfg.Admin.Listen)
			if err != nil {
				return err
			}
			e.adminListen = net.JoinHostPort(loopback, strconv.Itoa(adminPort))
			return e.dev(cmd.Context())
		},
	}
	command.Flags().Int("port", 0, "the broker's `port`; 0 is any free one (default: that of kafka.brokers)")
	command.Flags().Int("admin-port", 0, "the status page's `port`; 0 is any free one (default: that of admin.listen)")
	return command
}

// choosePort takes a flag as it is, and a configured address's port only if that is free.
func (a *app) choosePort(cmd *cobra.Command, flag, configured string) (int, error) {
	if cmd.Flags().Changed(flag) {
		port, err := cmd.Flags().GetInt(flag)
		if err != nil || port < 0 || port > math.MaxUint16 {
			return 0, usagef("--%s must be between 0 and %d", flag, math.MaxUint16)
		}
		return port, nil
	}
	_, port, err := net.SplitHostPort(configured)
	if err != nil {
		return 0, nil // The admin port is turned off.
	}
	probe, err := net.Listen("tcp", net.JoinHostPort(loopback, port))
	if err != nil {
		a.notef("Port %s is taken, so dev uses another.", port)
		return 0, nil
	}
	defer probe.Close()
	return strconv.Atoi(port)
}

func (e *embedded) dev(ctx context.Context) error {
	admin := make(chan net.Addr, 1)
	e.listening = func(address net.Addr) { admin <- address }
	return e.run(ctx, func(ctx context.Context, _ *kafka.Layout) error {
		select {
		case address := <-admin:
			e.announce(address)
		case <-ctx.Done():
		}
		<-ctx.Done()
		return nil
	})
}

func (e *embedded) announce(admin net.Addr) {
	var models []string
	for _, setup := range e.cfg.Setups {
		models = append(models, setup.Name)
	}
	for _, router := range e.cfg.Routers {
		models = append(models, router.Name)
	}
	topics := e.cfg.Kafka.Topics
	fmt.Fprintf(e.stdout, "Broker:      %s\nStatus page: http://%s/\nModels:      %s\nTopics:      %s in, %s out\n",
		e.cfg.Kafka.Brokers[0], admin, safeText(strings.Join(models, ", ")), topics.Requests, topics.Responses)
}
