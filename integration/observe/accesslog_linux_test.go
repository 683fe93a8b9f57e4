package observe

import (
	"testing"

	"edge/integration/harness"
)

func TestAFullDiskHoldsUpNothing(t *testing.T) {
	t.Parallel()
	e := harness.Start(t, site(t, "access_log: {to: /dev/full}"))
	floodUntilDropped(t, e)
	e.WaitLog("no space left on device")
}
