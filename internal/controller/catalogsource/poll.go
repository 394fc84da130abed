package catalogsource

import (
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
)

// minPoll is the unit of status.latestImageRegistryPoll.
const minPoll = time.Second

// pollInterval returns how often an image's tag is looked up, or 0 for never.
// With a finding, it is the default that stands in for a bad interval.
func pollInterval(cs *v1alpha1.CatalogSource) (time.Duration, *finding.Finding) {
	if !cs.Poll() || cs.Spec.Address != "" {
		return 0, nil
	}
	text := cs.Spec.UpdateStrategy.RawInterval
	if interval, err := time.ParseDuration(text); err == nil && interval > 0 {
		return max(interval, minPoll), nil
	}
	return v1alpha1.DefaultRegistryPollDuration, invalid("spec.updateStrategy.registryPoll.interval %.100q is not a duration above zero, so the default of %v applies",
		text, v1alpha1.DefaultRegistryPollDuration).WithRemedy("write it as in 45m or 1h30m")
}

// ignored returns a setting that has no effect on this kind of source, if there is one.
func ignored(cs *v1alpha1.CatalogSource) *finding.Finding {
	if cs.Spec.SourceType != v1alpha1.SourceTypeGrpc || cs.Spec.Address == "" || cs.Spec.Image == "" {
		return nil
	}
	return invalid("spec.image is not read, because spec.address is set").WithRemedy("remove one of the two")
}
