package report

import (
	"os"
	"slices"
	"strings"
)

// openMPIVariables lists the OMPI_MCA_ variables. They are no part of a params.Set, since mpirun
// sets many for itself, and those must not draw warnings.
func openMPIVariables() (unused []Unused) {
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, _, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutPrefix(variable, "OMPI_MCA_"); ok {
			unused = append(unused, Unused{name, variable, "", variable + ": only Open MPI reads this variable; gomca's begin with GOMCA_ in place of OMPI_MCA_"})
		}
	}
	return unused
}
