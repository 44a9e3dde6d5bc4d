package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/spf13/cobra"
)

// addProfileFlags lets a command that serves until a signal write profiles for go tool pprof.
func addProfileFlags(command *cobra.Command) {
	cpuFile := command.Flags().String("cpu-profile", "", "write a CPU profile of the whole run to this `file`")
	heapFile := command.Flags().String("heap-profile", "", "write a heap profile to this `file` when the stop begins")
	work := command.RunE
	command.RunE = func(cmd *cobra.Command, args []string) error {
		finishCPU, err := profileCPU(*cpuFile)
		if err != nil {
			return usagef("--cpu-profile: %w", err)
		}
		finishHeap, err := profileHeap(cmd.Context(), *heapFile)
		if err != nil {
			return errors.Join(usagef("--heap-profile: %w", err), finishCPU())
		}
		return errors.Join(work(cmd, args), finishHeap(), finishCPU())
	}
}

func noProfile() error { return nil }

func profileCPU(path string) (finish func() error, err error) {
	if path == "" {
		return noProfile, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

// profileHeap writes when ctx ends, because little is left in use after the drain.
func profileHeap(ctx context.Context, path string) (finish func() error, err error) {
	if path == "" {
		return noProfile, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	written := make(chan error, 1)
	context.AfterFunc(ctx, func() {
		runtime.GC() // A profile is as of the last collection.
		written <- errors.Join(pprof.WriteHeapProfile(file), file.Close())
	})
	return func() error {
		cancel()
		if err := <-written; err != nil {
			return fmt.Errorf("write the heap profile: %w", err)
		}
		return nil
	}, nil
}
