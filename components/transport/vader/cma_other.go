//go:build !linux

package vader

import (
	"errors"
	"net"
)

func readProcess(int, []byte, uint64, []byte, uint64) (int, error) { return 0, errors.ErrUnsupported }

func writeProcess(int, []byte, uint64) (int, error) { return 0, errors.ErrUnsupported }

func peerPID(*net.UnixConn) int { return 0 }

func admitSiblings() {}

func checkYama() error { return nil }
