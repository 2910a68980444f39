/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_GRANT_H
#define PINBELL_GRANT_H

#include <linux/fs.h>

#include "domain.h"

/**
 * struct pinbell_grant - one peer's revocable access to a domain
 * @domain: referenced until the grant's file is released
 * @revoked: guarded by domain->lock
 * @id: unique within the domain
 * @entry: in domain->grants, until revoked
 * @scratch: mapped at every offset that has no accessible region or doorbell
 * @scratch_map_count: how many PTEs have taken a reference to @scratch so far
 * @table_lock: serializes inserting a huge PMD with allocating a page table
 * @mapping: tracks this grant's VMAs, so that they can be zapped. An anonymous
 *	inode's own address_space is shared by the whole system.
 */
struct pinbell_grant {
	struct pinbell_domain *domain;
	bool revoked;
	u32 id;
	struct list_head entry;
	struct page *scratch;
	atomic_t scratch_map_count;
	struct mutex table_lock;	/* nests inside domain->lock */
	struct address_space mapping;
};

struct file *pinbell_grant_create(struct pinbell_domain *domain, u32 *id);
int pinbell_grant_revoke(struct pinbell_domain *domain, u32 id);
void pinbell_grant_revoke_all(struct pinbell_domain *domain);

#endif /* PINBELL_GRANT_H */
