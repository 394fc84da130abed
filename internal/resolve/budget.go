package resolve

// Work is counted in steps, not in time, so that the same input always gives
// the same result. A step is about one look at one operator.
const (
	// maxSteps is what one decision about one Subscription may take.
	maxSteps = 4_000_000
	// rejectionSteps is the price of ruling out an option. It is high because
	// the reason stays in memory.
	rejectionSteps = 32
)

// budget counts the work of one decision.
type budget struct{ spent int }

func (b *budget) spend(steps int) { b.spent += steps }

func (b *budget) exhausted() bool { return b.spent >= maxSteps }
