/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_REGION_H
#define PINBELL_REGION_H

#include <linux/mm.h>

#include "domain.h"
#include "memlock.h"

/**
 * struct pinbell_region - pinned bytes at an offset in a domain's space
 * @node: in domain->regions
 * @start: the offset of its first byte
 * @end: the offset after its last byte
 * @serial: unique within the domain
 * @writable: whether grants may write to it
 * @charge: the RLIMIT_MEMLOCK charge for @pages
 * @pages: every page that it overlaps
 *
 * Nothing but @node changes while it is in the tree.
 */
struct pinbell_region {
	struct rb_node node;
	u64 start;
	u64 end;
	u64 serial;
	bool writable;
	struct pinbell_memlock charge;
	struct page *pages[];
};

int pinbell_region_pin(struct pinbell_domain *domain, const struct pinbell_pin *pin);
int pinbell_region_unpin(struct pinbell_domain *domain, u64 offset);
void pinbell_region_unpin_all(struct pinbell_domain *domain);
struct pinbell_region *pinbell_region_find(struct pinbell_domain *domain, u64 offset);

static inline struct page *const *pinbell_region_get_pages(const struct pinbell_region *region,
							   pgoff_t start)
{
	return &region->pages[start - (region->start >> PAGE_SHIFT)];
}

static inline struct page *pinbell_region_get_page(const struct pinbell_region *region,
						   pgoff_t index)
{
	return *pinbell_region_get_pages(region, index);
}

/*
 * Only pages wholly inside a region are mapped: the page offsets from
 * pinbell_region_map_start() up to, but excluding, pinbell_region_map_end().
 */
static inline pgoff_t pinbell_region_map_start(const struct pinbell_region *region)
{
	return PAGE_ALIGN(region->start) >> PAGE_SHIFT;
}

static inline pgoff_t pinbell_region_map_end(const struct pinbell_region *region)
{
	return region->end >> PAGE_SHIFT;
}

#endif /* PINBELL_REGION_H */
