package integration

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

const defaultKafkaImage = "apache/kafka:4.1.0"

// hasDockerEngine looks for an engine's socket, and connects to nothing.
func hasDockerEngine() bool {
	return os.Getenv("DOCKER_HOST") != "" || slices.ContainsFunc([]string{
		"/var/run/docker.sock",
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "docker.sock"),
		filepath.Join(os.Getenv("HOME"), ".docker", "run", "docker.sock"),
	}, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode().Type() == os.ModeSocket
	})
}

// startKafkaContainer fixes the host's port, because a broker advertises its address and must keep it over a restart.
func startKafkaContainer(t *testing.T) cluster {
	const port = "9092/tcp"
	address := netip.MustParseAddrPort(freeAddress(t))
	kafka, err := testcontainers.Run(t.Context(), cmp.Or(os.Getenv("KAFKA_IMAGE"), defaultKafkaImage),
		testcontainers.WithExposedPorts(port),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.PortBindings = network.PortMap{
				network.MustParsePort(port): {{HostIP: address.Addr(), HostPort: strconv.Itoa(int(address.Port()))}},
			}
		}),
		testcontainers.WithEnv(map[string]string{
			"KAFKA_NODE_ID":                                  "1",
			"KAFKA_PROCESS_ROLES":                            "broker,controller",
			"KAFKA_CONTROLLER_QUORUM_VOTERS":                 "1@localhost:9093",
			"KAFKA_CONTROLLER_LISTENER_NAMES":                "CONTROLLER",
			"KAFKA_INTER_BROKER_LISTENER_NAME":               "INSIDE",
			"KAFKA_LISTENERS":                                "HOST://:9092,INSIDE://:19092,CONTROLLER://:9093",
			"KAFKA_ADVERTISED_LISTENERS":                     "HOST://" + address.String() + ",INSIDE://localhost:19092",
			"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP":           "HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR":         "1",
			"KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
			"KAFKA_TRANSACTION_STATE_LOG_MIN_ISR":            "1",
			"KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS":         "0",
		}),
		testcontainers.WithWaitStrategyAndDeadline(patience, wait.ForLog("Kafka Server started")),
	)
	testcontainers.CleanupContainer(t, kafka)
	must(t, err)
	return cluster{
		brokers: address.String(), apache: true,
		stop:  func() { must(t, kafka.Stop(t.Context(), nil)) },
		start: func() { must(t, kafka.Start(t.Context())) },
	}
}
