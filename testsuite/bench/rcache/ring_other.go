//go:build !linux

package main

import "errors"

func newRing() (int, error) { return -1, errors.ErrUnsupported }
