// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Regions, and the rbtree that indexes them by offset in a domain's space. */
#include <linux/overflow.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "grant_vma.h"
#include "pages.h"
#include "region.h"

static struct pinbell_region *to_region(struct rb_node *node)
{
	return rb_entry(node, struct pinbell_region, node);
}

static int check_request(const struct pinbell_pin *pin)
{
	if (pin->flags & ~PINBELL_PIN_WRITABLE || pin->pad || !pin->length)
		return -EINVAL;
	if (pin->offset >= PINBELL_SPACE_BYTES ||
	    pin->length > PINBELL_SPACE_BYTES - pin->offset)
		return -EINVAL;
	if (offset_in_page(pin->offset) != offset_in_page(pin->address))
		return -EINVAL;
	return 0;
}

static struct pinbell_region *create_region(const struct pinbell_pin *pin)
{
	unsigned long count = DIV_ROUND_UP(offset_in_page(pin->address) + pin->length,
					   PAGE_SIZE);
	struct pinbell_memlock charge;
	struct pinbell_region *region;
	int err;

	if (!access_ok(u64_to_user_ptr(pin->address), pin->length))
		return ERR_PTR(-EFAULT);
	if (count > totalram_pages())
		return ERR_PTR(-ENOMEM);

	/* Charge first, so that RLIMIT_MEMLOCK also bounds the allocation. */
	err = pinbell_memlock_charge(&charge, count);
	if (err)
		return ERR_PTR(err);

	region = kvmalloc(struct_size(region, pages, count), PINBELL_GFP);
	if (!region) {
		err = -ENOMEM;
		goto uncharge;
	}
	region->start = pin->offset;
	region->end = pin->offset + pin->length;
	region->writable = pin->flags & PINBELL_PIN_WRITABLE;
	region->charge = charge;

	err = pinbell_pages_pin(region->pages, count, pin->address, region->writable);
	if (err)
		goto free;
	return region;

free:
	kvfree(region);
uncharge:
	pinbell_memlock_uncharge(&charge);
	return ERR_PTR(err);
}

/* @region must already be zapped from every grant. */
static void destroy_region(struct pinbell_region *region)
{
	pinbell_pages_unpin(region->pages, region->charge.page_count, region->writable);
	pinbell_memlock_uncharge(&region->charge);
	kvfree(region);
}

static void update_region_counters(struct pinbell_domain *domain,
				   const struct pinbell_region *region, s64 sign)
{
	pinbell_counter_add(domain, PINBELL_REGIONS, sign);
	pinbell_counter_add(domain, PINBELL_PINNED_BYTES,
			    sign * (s64)(region->charge.page_count << PAGE_SHIFT));
}

static bool is_on_lower_pages(const struct pinbell_region *first,
			      const struct pinbell_region *second)
{
	return PAGE_ALIGN(first->end) <= second->start;
}

static int insert_region(struct pinbell_domain *domain, struct pinbell_region *region)
{
	struct rb_node **link = &domain->regions.rb_node, *parent = NULL;

	lockdep_assert_held_write(&domain->lock);
	while (*link) {
		parent = *link;
		if (is_on_lower_pages(region, to_region(parent)))
			link = &parent->rb_left;
		else if (is_on_lower_pages(to_region(parent), region))
			link = &parent->rb_right;
		else
			return -EEXIST;
	}
	region->serial = ++domain->last_region_serial;
	rb_link_node(&region->node, parent, link);
	rb_insert_color(&region->node, &domain->regions);
	return 0;
}

/* Returns the region that contains the byte at @offset, or NULL. */
struct pinbell_region *pinbell_region_find(struct pinbell_domain *domain, u64 offset)
{
	struct rb_node *node = domain->regions.rb_node;

	lockdep_assert_held(&domain->lock);
	while (node) {
		struct pinbell_region *region = to_region(node);

		if (offset < region->start)
			node = node->rb_left;
		else if (offset >= region->end)
			node = node->rb_right;
		else
			return region;
	}
	return NULL;
}

static void zap_and_unlock(struct pinbell_domain *domain,
			   const struct pinbell_region *region)
{
	pinbell_vma_zap_and_unlock(domain, pinbell_region_map_start(region),
				   pinbell_region_map_end(region));
}

int pinbell_region_pin(struct pinbell_domain *domain, const struct pinbell_pin *pin)
{
	struct pinbell_region *region;
	int err = check_request(pin);

	if (err)
		return err;

	region = create_region(pin);
	if (IS_ERR(region)) {
		pinbell_counter_add(domain, PINBELL_FAILED_PINS, 1);
		return PTR_ERR(region);
	}

	down_write(&domain->lock);
	err = insert_region(domain, region);
	if (err) {
		up_write(&domain->lock);
		destroy_region(region);
		return err;
	}
	update_region_counters(domain, region, 1);
	/* A peer that accessed this range earlier has the scratch page mapped. */
	zap_and_unlock(domain, region);
	return 0;
}

int pinbell_region_unpin(struct pinbell_domain *domain, u64 offset)
{
	struct pinbell_region *region;

	down_write(&domain->lock);
	region = pinbell_region_find(domain, offset);
	if (!region || region->start != offset) {
		up_write(&domain->lock);
		return -ENOENT;
	}
	rb_erase(&region->node, &domain->regions);
	update_region_counters(domain, region, -1);
	zap_and_unlock(domain, region);

	destroy_region(region);
	return 0;
}

/* Every grant must have been revoked. */
void pinbell_region_unpin_all(struct pinbell_domain *domain)
{
	struct pinbell_region *region, *next;
	struct rb_root regions;

	down_write(&domain->lock);
	regions = domain->regions;
	domain->regions = RB_ROOT;
	up_write(&domain->lock);

	rbtree_postorder_for_each_entry_safe(region, next, &regions, node)
		destroy_region(region);
}
