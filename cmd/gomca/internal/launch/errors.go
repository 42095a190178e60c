package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A RankError tells how a rank failed.
type RankError struct {
	Rank   int
	Status int            // if it exited
	Signal syscall.Signal // if it was killed
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d %s", e.Rank, e.how()) }

func (e *RankError) how() string {
	if e.Signal != 0 {
		return fmt.Sprintf("was killed by signal %d (%s)", int(e.Signal), unix.SignalName(e.Signal))
	}
	return fmt.Sprintf("exited with status %d", e.Status)
}

// ExitCode returns the rank's status, or 128 plus the signal's number.
func (e *RankError) ExitCode() int {
	if e.Signal != 0 {
		return 128 + int(e.Signal)
	}
	return e.Status
}

// ErrInterrupted says that the launcher should die of SIGINT too. Only then does a shell end the loop
// or script that it is running.
var ErrInterrupted = errors.New("interrupted")

type interruption struct{ error }

func (e interruption) Unwrap() []error { return []error{e.error, ErrInterrupted} }

// endedByInterrupt reports whether a job's result is that of SIGINT, or of the SIGKILL that follows.
func endedByInterrupt(err error) bool {
	return ExitCode(err) == 128+int(syscall.SIGINT) || ExitCode(err) == 128+int(syscall.SIGKILL)
}

// ExitCode returns the status that an error asks for, or 1.
func ExitCode(err error) int {
	if coded, ok := errors.AsType[interface {
		error
		ExitCode() int
	}](err); ok && coded.ExitCode() > 0 {
		return coded.ExitCode()
	}
	return 1
}

// A fault is an error as it travels between launchers.
type fault struct {
	Text string
	Code int
}

func (f *fault) Error() string { return f.Text }
func (f *fault) ExitCode() int { return f.Code }

func faultOf(err error) *fault {
	if err == nil {
		return nil
	}
	return &fault{err.Error(), ExitCode(err)}
}

func onHost(host int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("host %d: %w", host, err)
}

// The statuses that shells use.
const (
	codeCannotRun = 126
	codeNotFound  = 127
)

// A startError is why the ranks could not all be started.
type startError struct {
	error
	code int
}

func (e startError) Unwrap() error { return e.error }
func (e startError) ExitCode() int { return e.code }

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	if lookErr, ok := errors.AsType[*exec.Error](err); ok {
		err = lookErr.Err
	}
	info, statErr := os.Stat(name)
	code, remedy := codeNotFound, "check the path, or build the program first"
	switch {
	case strings.HasSuffix(name, ".go"), statErr == nil && info.IsDir():
		code, remedy = codeCannotRun, "build it with `go build -o prog`, and run ./prog"
	case statErr == nil && !strings.Contains(name, "/"):
		remedy = "for the file in this folder, write ./" + name
	case errors.Is(err, fs.ErrPermission):
		code, remedy = codeCannotRun, "make it executable with chmod +x"
	}
	return "", startError{fmt.Errorf("cannot run %q: %w; %s", name, err, remedy), code}
}

func explainStart(rank int, err error) error {
	remedy := "check that it is a program for this machine, or a script whose #! line names one"
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		remedy = "the launcher needs three descriptors for each rank, so raise RLIMIT_NOFILE (ulimit -n)"
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ENOMEM):
		remedy = "start fewer ranks, or raise the limit on processes (ulimit -u) or memory"
	case errors.Is(err, unix.E2BIG):
		remedy = "shorten the arguments or the environment"
	}
	return startError{fmt.Errorf("cannot start rank %d: %w; %s", rank, err, remedy), codeCannotRun}
}
