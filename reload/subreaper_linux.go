package reload

import (
	"os"

	"golang.org/x/sys/unix"
)

// becomeSubreaper makes this process the parent of every generation whose own has exited.
func becomeSubreaper() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}
