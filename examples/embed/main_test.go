package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/chatprocessor/chat-processor"

// The example is copied into a module of its own, where an import of an internal package would not build.
func TestBuildsFromAnotherModuleWithOnlyItsProvider(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	run := func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "go", args...)
		var stderr bytes.Buffer
		cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "GOWORK=auto")
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, &stderr)
		}
		return string(out)
	}
	run("mod", "init", "example.test/embed")
	run("work", "init", ".", root)
	run("build", "-o", os.DevNull, ".")
	linked := run("list", "-deps", ".")
	if !strings.Contains(linked, module+"/pkg/model/openai") {
		t.Error("the openai provider is not linked")
	}
	for _, sdk := range []string{"anthropic-sdk-go", "google.golang.org/genai", "openai-go", "aws-sdk-go"} {
		if strings.Contains(linked, sdk) {
			t.Errorf("%s is linked", sdk)
		}
	}
}
