//go:build !linux

package cma

import "errors"

var errNotLinux = errors.New("it needs Linux")

func readProcess(int, []byte, uint64, []byte, uint64) (int, error) { return 0, errNotLinux }

func writeProcess(int, []byte, uint64) (int, error) { return 0, errNotLinux }

func checkSystem() error { return errNotLinux }

func admitTracer(int) bool { return false }

func dismissTracer() {}
