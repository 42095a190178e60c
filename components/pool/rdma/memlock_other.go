//go:build !linux

package rdma

func exemptFromMemlock() bool { return false }
