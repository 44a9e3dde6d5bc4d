package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	progressRedraw   = 250 * time.Millisecond
	progressInterval = 5 * time.Second
)

// showProgress prints line() on stderr until stop is called, so quick work prints
// nothing. line runs on another goroutine. stop may be called more than once.
func (a *app) showProgress(line func() string) (stop func()) {
	interval, show := progressInterval, func(text string) { a.notef("%s", safeText(text)) }
	if a.redraw {
		interval, show = progressRedraw, a.stderr.showStatus
	}
	done := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				a.stderr.showStatus("")
				return
			case <-ticker.C:
				show(line())
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		printer.Wait()
	})
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// plural counts things: "1 request", "2 requests".
func plural[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
