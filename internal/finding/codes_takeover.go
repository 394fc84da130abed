package finding

// Causes met while a cluster passes between OLM and davit.
const (
	// OLMRunning means that davit does not run, because OLM does.
	OLMRunning Code = "OLMRunning"
	// OLMKept means that something would start OLM again once it is stopped.
	OLMKept Code = "OLMKept"
	// PlanHalfDone means that a plan has begun, and the next manager cannot finish it.
	PlanHalfDone Code = "PlanHalfDone"
	// TakeoverUnreadable means that the ConfigMap of a takeover is damaged, or of another format.
	TakeoverUnreadable Code = "TakeoverUnreadable"
)
