package compose

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/bundle"
)

// relatedPrefix starts the variables that hold an operand's image, by common habit.
const relatedPrefix = "RELATED_IMAGE_"

type relatedImage = v1alpha1.RelatedImage

// ParseRelatedImage reads IMAGE or IMAGE|NAME.
func ParseRelatedImage(item string) v1alpha1.RelatedImage {
	image, name, _ := strings.Cut(strings.TrimSpace(item), "|")
	untilDigest, _, _ := strings.Cut(image, "@")
	return relatedImage{Image: image, Name: cmp.Or(name, path.Base(untilDigest))}
}

// declaredImages joins the lists. The first entry for an image wins.
func declaredImages(given []relatedImage, operators []*Operator, r *report) []relatedImage {
	type claim struct{ image, by string }
	var out []relatedImage
	byImage, byName := map[string]string{}, map[string]claim{}
	add := func(by string, entries []relatedImage) {
		for _, e := range entries {
			if name, seen := byImage[e.Image]; seen {
				if name != e.Name && e.Name != "" {
					r.leftOut(by, "the related image %s is listed as %q already, so its name %s is left out", e.Image, name, e.Name)
				}
				continue
			}
			if first, taken := byName[e.Name]; taken && e.Name != "" {
				r.conflict(by, "the related image name %s stands for %s here, and for %s in %s", e.Name, e.Image, first.image, first.by).
					WithRemedy("name one anew with --related-images-list '%s|NAME'", e.Image)
			}
			byImage[e.Image], byName[e.Name] = e.Name, claim{e.Image, by}
			out = append(out, e)
		}
	}
	add("--related-images-list", given)
	for _, op := range operators {
		add(op.label(), op.CSV.Spec.RelatedImages)
	}
	return out
}

// usedImages returns the images of the Deployments and of their variables. The
// names have the Deployment or package in them, to stay distinct in a merge.
func (op *Operator) usedImages() []relatedImage {
	var running, operands []relatedImage
	for _, d := range op.deployments() {
		for i, c := range containers(d) {
			name := d.Name
			if i > 0 {
				name += "-" + c.Name
			}
			running = append(running, relatedImage{Name: name, Image: c.Image})
			for _, v := range c.Env {
				name := op.imageVariables[variable{d.Name, v.Name}]
				if rest, related := strings.CutPrefix(v.Name, relatedPrefix); related && name == "" {
					name = strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
				}
				// A value with $(NAME) in it is known only to the kubelet.
				if name != "" && !strings.Contains(v.Value, "$(") {
					operands = append(operands, relatedImage{Name: name, Image: v.Value})
				}
			}
		}
	}
	return slices.DeleteFunc(append(running, operands...), func(e relatedImage) bool { return e.Image == "" })
}

// refreshRelated updates the base's entries whose images the manifests or flags
// have superseded: those that nothing uses, where a new image would take their place.
func (op *Operator) refreshRelated(r *report) {
	if op.source.base == nil {
		return
	}
	base := &Operator{Bundle: bundle.Bundle{CSV: op.source.base}, imageVariables: op.imageVariables}
	before, now := base.usedImages(), op.usedImages()
	for _, e := range pointers(op.CSV.Spec.RelatedImages) {
		i := slices.IndexFunc(now, func(next relatedImage) bool {
			samePlace := slices.Contains(before, relatedImage{Name: next.Name, Image: e.Image})
			// A name alone may be that of an operand, which only the operator's code knows.
			sameName := next.Name == e.Name && shortName(next.Image) == shortName(e.Image)
			return (samePlace || sameName) && !hasImage(before, next.Image) && !hasImage(op.CSV.Spec.RelatedImages, next.Image)
		})
		if i >= 0 && !hasImage(now, e.Image) {
			r.leftOut(op.source.baseOrigin, "the related image %s is left out: %s has taken its place", e.Image, now[i].Image)
			e.Image = now[i].Image
		}
	}
}

func hasImage(list []relatedImage, image string) bool {
	return slices.ContainsFunc(list, func(e relatedImage) bool { return e.Image == image })
}

// shortName returns the last part of an image's repository.
func shortName(image string) string {
	untilDigest, _, _ := strings.Cut(image, "@")
	name, _, _ := strings.Cut(path.Base(untilDigest), ":")
	return name
}

// fillRelatedImages adds the images in use that the list lacks, and sorts it.
func (op *Operator) fillRelatedImages() {
	list := op.CSV.Spec.RelatedImages
	images, names := map[string]bool{}, map[string]bool{}
	for _, e := range list {
		images[e.Image], names[e.Name] = true, true
	}
	for _, e := range op.usedImages() {
		if images[e.Image] {
			continue
		}
		for n, stem := 2, e.Name; names[e.Name]; n++ {
			e.Name = fmt.Sprintf("%s-%d", stem, n)
		}
		images[e.Image], names[e.Name] = true, true
		list = append(list, e)
	}
	slices.SortStableFunc(list, func(a, b relatedImage) int { return cmp.Compare(a.Name, b.Name) })
	op.CSV.Spec.RelatedImages = list
}

// Images returns the sorted images that the operator runs or lists.
func (op *Operator) Images() []string {
	images := map[string]bool{}
	for _, e := range slices.Concat(op.CSV.Spec.RelatedImages, op.usedImages()) {
		images[e.Image] = true
	}
	return slices.Sorted(maps.Keys(images))
}

// ImagesOf is Images for a finished CSV.
func ImagesOf(csv *v1alpha1.ClusterServiceVersion) []string {
	return (&Operator{Bundle: bundle.Bundle{CSV: csv}}).Images()
}

// Pin puts another reference in place of each image that pinned has one for.
func (op *Operator) Pin(pinned map[string]string) {
	op.replaceImages(pinned)
	op.CSV.Spec.RelatedImages = distinct(op.CSV.Spec.RelatedImages, func(e relatedImage) string { return e.Image })
}

// replaceImages edits containers, their variables and arguments, relatedImages and the annotation.
func (op *Operator) replaceImages(next map[string]string) {
	replace := func(image *string) { *image = cmp.Or(next[*image], *image) }
	// A bare name such as "redis" is as likely to be a word as an image.
	replaceText := func(text string) string {
		if strings.ContainsAny(text, "/:") {
			replace(&text)
		}
		return text
	}
	for _, d := range op.deployments() {
		for _, c := range containers(d) {
			replace(&c.Image)
			for _, v := range pointers(c.Env) {
				if strings.HasPrefix(v.Name, relatedPrefix) || op.imageVariables[variable{d.Name, v.Name}] != "" {
					replace(&v.Value)
				} else {
					v.Value = replaceText(v.Value)
				}
			}
			for _, arg := range append(pointers(c.Command), pointers(c.Args)...) {
				value := (*arg)[strings.Index(*arg, "=")+1:]
				*arg = strings.TrimSuffix(*arg, value) + replaceText(value)
			}
		}
	}
	for _, e := range pointers(op.CSV.Spec.RelatedImages) {
		replace(&e.Image)
	}
	op.annotate(annotationImage, next[op.CSV.Annotations[annotationImage]])
}

// renameRelated keeps a base's entry in step with the flag that replaces its
// image, unless something still uses that.
func (op *Operator) renameRelated(old, image string) {
	if hasImage(op.usedImages(), old) {
		return
	}
	for _, e := range pointers(op.CSV.Spec.RelatedImages) {
		if e.Image == old && old != "" {
			e.Image = image
		}
	}
}
