package protocol

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
)

// startProfile starts a rank's CPU profile, if [ProfileEnv] asks for one.
func startProfile(rank int) (stop func(), err error) {
	path := os.Getenv(ProfileEnv)
	if path == "" {
		return func() {}, nil
	}
	f, err := os.Create(fmt.Sprintf("%s.%d", path, rank))
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return func() {
		pprof.StopCPUProfile()
		_ = f.Close()
	}, nil
}
