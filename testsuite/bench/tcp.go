package main

import "context"

const loopback = "127.0.0.0/8"

// overTCP is the environment of gomca ranks that use tcp on loopback.
var overTCP = []string{"GOMCA_TRANSPORT=self,tcp", "GOMCA_TRANSPORT_TCP_IF_INCLUDE=" + loopback}

func tcpCases(sizes []int) (cases []benchCase) {
	for _, size := range sizes {
		cases = append(cases, pingPong(size))
	}
	return cases
}

func launchGomcaTCP(ctx context.Context, t *toolbox) (launch, error) {
	l, err := launchGomca(ctx, t)
	l.env = append(l.env, overTCP...)
	return l, err
}

func launchOpenMPITCP(ctx context.Context, t *toolbox) (launch, error) {
	mpi, err := t.openMPI(ctx)
	if err != nil {
		return launch{}, err
	}
	return mpi.launch(t.setting, mpiPath{"ob1/tcp", []string{"--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", loopback}}), nil
}
