package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func deletedState(t *testing.T, c cluster) {
	l := startLoad(t, c, shortSession)
	a := l.startInstance()
	l.awaitProgress()
	loseDisk(l, a)
}

// loseDisk kills the only instance, restarts it with nothing, and finishes the load.
func loseDisk(l *load, a *loaded) {
	a.kill()
	must(l.t, os.RemoveAll(a.dir))
	a.start()
	l.awaitProgress()

	// The ids of finished requests came back too.
	l.mu.Lock()
	l.produce(ticket{Key: 0, Number: 0})
	l.mu.Unlock()
	a.awaitMetric("duplicates_total", 1)
	l.finish(loadKeys, a)
}

// compactedChangelog loses the disk once the broker has removed the older records of every changelog partition.
func compactedChangelog(t *testing.T, c cluster) {
	if !c.apache {
		t.Skip("the embedded broker does not compact")
	}
	l := startLoad(t, c, shortSession)
	_, err := l.admin.CreateTopic(t.Context(), groupPartitions, -1, map[string]*string{
		"cleanup.policy": kadm.StringPtr("compact"), "segment.ms": kadm.StringPtr("1000"), "min.cleanable.dirty.ratio": kadm.StringPtr("0.01"),
	}, l.topic("changelog"))
	must(t, err)
	a := l.startInstance()
	l.awaitProgress()

	// A partition is compacted once it has fewer records up to the offset that is now its last.
	last, count := map[int32]int64{}, map[int32]int{}
	for _, r := range l.read("changelog") {
		last[r.Partition] = r.Offset
		count[r.Partition]++
	}
	eventually(t, "the broker to compact the changelog", func() bool {
		l.awaitProgress()
		left := map[int32]int{}
		for _, r := range l.read("changelog") {
			if r.Offset <= last[r.Partition] {
				left[r.Partition]++
			}
		}
		for partition, before := range count {
			if left[partition] == before {
				return false
			}
		}
		return true
	})
	loseDisk(l, a)
}

// fullDisk lets no file grow past a few kilobytes, which needs no right to mount a small disk.
func fullDisk(t *testing.T, c cluster) {
	l := startLoad(t, c)
	a := l.newInstance()
	a.process = a.sh.startProgram("", program(t, "sh"), "-c", `ulimit -f 32 && exec "$0" run`, binary)
	a.wantExit(1).await("processor: state directory " + a.dir).await("file too large")
	if a.model.calls.Load() <= loadKeys {
		t.Fatal("the disk was full before any request had finished")
	}
	a.start()
	l.awaitProgress()
	l.finish(loadKeys, a)
}

// corruptedTables leaves the ends of the files whole, so the damage shows only when it is read.
func corruptedTables(t *testing.T, c cluster) {
	survivesDamage(t, c, "*.sst", func(data []byte) []byte { return data[:len(data)/2] })
}

func corruptedDirectory(t *testing.T, c cluster) {
	survivesDamage(t, c, "*", func(data []byte) []byte { return data })
}

// survivesDamage inverts a part of each matching file.
func survivesDamage(t *testing.T, c cluster, pattern string, part func([]byte) []byte) {
	l := startLoad(t, c, shortSession)
	a := l.startInstance()
	l.awaitProgress()
	a.stop() // A planned stop writes tables.
	a.start()
	l.awaitProgress()
	a.kill()
	must(t, filepath.WalkDir(a.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if matches, err := filepath.Match(pattern, entry.Name()); !matches {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		damaged := part(data)
		for i := range damaged {
			damaged[i] ^= 0xff
		}
		return os.WriteFile(path, data, 0o600)
	}))

	// Damage that is found while running stops the process, once for each of its two databases.
	var log string
	progress, restarts := l.progress(), 0
	a.start()
	eventually(t, "the instance to recover", func() bool {
		if !a.running() {
			log += a.wantExit(1).await("damaged").stderr.String()
			if restarts++; restarts > 2 {
				t.Fatal("the instance keeps exiting")
			}
			a.start()
		}
		return progress()
	})
	if !strings.Contains(log+a.stderr.String(), "dropping a damaged database") {
		t.Error("the instance did not report the damage")
	}
	l.finish(loadKeys, a)
}
