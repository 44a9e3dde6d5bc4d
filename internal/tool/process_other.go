//go:build !linux

package tool

import "syscall"

// dieWithParent has no counterpart here, so the watchdog does it all.
func dieWithParent(*syscall.SysProcAttr) {}
