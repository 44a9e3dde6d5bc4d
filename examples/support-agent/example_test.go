package supportagent_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// python also tries the system's own interpreter, which is where Debian installs the library.
func python(t *testing.T) string {
	for _, name := range []string{"python3", "/usr/bin/python3"} {
		if exec.Command(name, "-c", "import confluent_kafka").Run() == nil {
			return name
		}
	}
	t.Skip("no python3 has confluent-kafka")
	return ""
}

func TestRunPrintsWhatTheReadmeShows(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, want, _ := strings.Cut(string(readme), "```text\n")
	want, _, found := strings.Cut(want, "```")
	if !found {
		t.Fatal("README.md shows no output")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, python(t), "-B", "run.py")
	cmd.Env = append(os.Environ(), "MODEL_URL=", "MODEL_NAME=", "MODEL_API_KEY=", "OTEL_SDK_DISABLED=true")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
		t.Fatalf("run.py ended with %v, and printed:\n%s", err, output)
	}
}
