// Package deploy holds the Helm chart, which davit setup installs too.
package deploy

import "embed"

// Chart has the chart's files, under chart/.
//
//go:embed chart/values.yaml chart/templates/*.yaml chart/templates/*.tpl
var Chart embed.FS
