/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_DOMAIN_H
#define PINBELL_DOMAIN_H

#include <linux/atomic.h>
#include <linux/gfp.h>
#include <linux/kref.h>
#include <linux/list.h>
#include <linux/pid.h>
#include <linux/rbtree.h>
#include <linux/rwsem.h>
#include <linux/uidgid.h>
#include <linux/xarray.h>

#include "uapi/pinbell.h"

/* Charged to the caller's memcg; at its limit this fails without the OOM killer. */
#define PINBELL_GFP (GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/* The page offset of doorbell 0 in the domain's space. */
#define PINBELL_FIRST_DOORBELL_PAGE ((pgoff_t)(PINBELL_SPACE_BYTES >> PAGE_SHIFT))

/* The counters that every copy updates come first, to share the lock's cache line. */
enum pinbell_counter {
	PINBELL_COPIES,
	PINBELL_COPIED_BYTES,
	PINBELL_RINGS,
	PINBELL_FAULTS,
	PINBELL_SCRATCH_FAULTS,
	PINBELL_REGIONS,
	PINBELL_PINNED_BYTES,
	PINBELL_FAILED_PINS,
	PINBELL_GRANTS,
	PINBELL_DOORBELLS,
	PINBELL_COUNTERS
};

/**
 * struct pinbell_domain - the state of one open file of the device
 * @lock: guards @regions, @grants, @doorbells, @last_region_serial,
 *	@last_grant_id and each grant's revoked flag. Readers copy and fill page
 *	tables; a writer that removes an object zaps its PTEs before unlocking.
 *	It nests inside any process's mmap lock, so its holder must not fault
 *	on user memory.
 * @counters: reported through netlink
 * @regions: ordered by offset in the space
 * @grants: those that are neither revoked nor closed
 * @doorbells: indexed by id
 * @last_region_serial: distinguishes a region from an earlier one at its offset
 * @last_grant_id: grant ids are never reused
 * @refcount: one for the domain's file, and one for each grant and doorbell
 * @owner: the mm that opened it; valid while the domain's file is open
 * @owner_entry: in @owner's list of domains
 * @id: its index in the netlink xarray
 * @pid: the owner's thread group
 * @uid: the owner's real user
 */
struct pinbell_domain {
	struct rw_semaphore lock;
	atomic64_t counters[PINBELL_COUNTERS];
	struct rb_root regions;
	struct list_head grants;
	struct xarray doorbells;
	u64 last_region_serial;
	u32 last_grant_id;
	struct kref refcount;
	struct pinbell_owner *owner;
	struct list_head owner_entry;
	unsigned long id;
	struct pid *pid;
	kuid_t uid;
};

struct pinbell_domain *pinbell_domain_create(void);
void pinbell_domain_shutdown(struct pinbell_domain *domain);
struct pinbell_domain *pinbell_domain_get(struct pinbell_domain *domain);
void pinbell_domain_put(struct pinbell_domain *domain);
long pinbell_get_info(struct pinbell_info __user *argument);

static inline void pinbell_counter_add(struct pinbell_domain *domain,
				       enum pinbell_counter counter, s64 delta)
{
	atomic64_add(delta, &domain->counters[counter]);
}

#endif /* PINBELL_DOMAIN_H */
