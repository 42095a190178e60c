//go:build !linux

package shm

import (
	"errors"
	"fmt"
)

var errNoMemfd = fmt.Errorf("sealed memfds need Linux: %w", errors.ErrUnsupported)

func create(string, int) (int, error) { return -1, errNoMemfd }

func addSeals(int, bool) error { return errNoMemfd }

func sealedSize(int) (int, error) { return 0, errNoMemfd }

func punch([]byte) error { return errNoMemfd }
