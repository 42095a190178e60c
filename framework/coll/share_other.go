//go:build !linux

package coll

import "github.com/gomca/gomca/framework/shm"

// Only Linux has segments, so elsewhere Share always returns nil.

func createSegment(int) (*shm.Segment, handle) { return nil, handle{} }

func openSegment(handle) *shm.Segment { return nil }

func hasDescriptors(int) bool { return false }
