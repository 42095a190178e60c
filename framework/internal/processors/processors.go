// Package processors says how much of a host's processors this process may use, and whether that is
// enough for the ranks that share them.
package processors

import (
	"crypto/sha256"
	"math"
	"math/bits"
	"path"
	"strconv"
	"strings"

	"github.com/gomca/gomca/framework/internal/sysfile"
)

// kernelSize is the length of the digest with which a description names the running kernel.
const kernelSize = 8

// Describe returns what the other ranks of a job need to know of this process: its kernel, which
// containers with hosts of their own may share, and then its affinity mask.
func Describe(kernel string) []byte {
	digest := sha256.Sum256([]byte(kernel))
	return append(digest[:kernelSize], affinity()...)
}

// Compare takes every rank's description. It returns how many ranks run under one rank's kernel, and
// with how many others it must share a processor. For that, the ranks that may run on its processors are
// spread evenly over all the processors that they may use.
func Compare(descriptions [][]byte, rank int) (neighbours, sharers int) {
	ours, rivals := descriptions[rank], 0
	var usable []byte
	for _, theirs := range descriptions {
		if len(theirs) < kernelSize || string(theirs[:kernelSize]) != string(ours[:kernelSize]) {
			continue
		}
		neighbours++
		if mask := theirs[kernelSize:]; overlap(mask, ours[kernelSize:]) {
			rivals++
			usable = append(usable, make([]byte, max(0, len(mask)-len(usable)))...)
			for i, b := range mask {
				usable[i] |= b
			}
		}
	}
	count := 0
	for _, b := range usable {
		count += bits.OnesCount8(b)
	}
	return neighbours, max(0, rivals-1) / max(1, count)
}

func overlap(a, b []byte) bool {
	for i := range min(len(a), len(b)) {
		if a[i]&b[i] != 0 {
			return true
		}
	}
	return false
}

// maskOf returns the mask of those of the first processors that are chosen.
func maskOf(count int, chosen func(processor int) bool) (mask []byte) {
	for processor := range count {
		if chosen(processor) {
			mask = append(mask, make([]byte, processor/8+1-len(mask))...)
			mask[processor/8] |= 1 << (processor % 8)
		}
	}
	return mask
}

// Quota returns how many processors' worth of time the process's cgroup may use, or +Inf. With an
// error, which is for want of a descriptor, the quota may be too high.
var Quota = sysfile.Once(func(files *sysfile.Reader) float64 {
	return quotaOf(files, files.Read("/proc/self/cgroup"), "/sys/fs/cgroup")
})

// quotaOf returns the least quota of the cgroups in a process's list, and of those above them. A container
// may list a path from its host's root but have its own cgroup mounted as the root, which this finds too.
func quotaOf(files *sysfile.Reader, groups, root string) float64 {
	least := math.Inf(1)
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !strings.Contains(","+fields[1]+",", ",cpu,") {
			continue
		}
		for group, above := "", path.Clean("/"+fields[2]); group != above; above = path.Dir(group) {
			group = above
			version1 := files.Read(root, "cpu", group, "cpu.cfs_quota_us") + " " + files.Read(root, "cpu", group, "cpu.cfs_period_us")
			least = min(least, ratio(files.Read(root, group, "cpu.max")), ratio(version1))
		}
	}
	return least
}

// ratio reads a quota and its period. Anything but two positive numbers means that there is no quota.
func ratio(text string) float64 {
	if fields := strings.Fields(text); len(fields) == 2 {
		quota, _ := strconv.Atoi(fields[0])
		period, _ := strconv.Atoi(fields[1])
		if quota > 0 && period > 0 {
			return float64(quota) / float64(period)
		}
	}
	return math.Inf(1)
}
