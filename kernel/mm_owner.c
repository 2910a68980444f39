// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A domain's owner is an mm. An MMU notifier shuts its domains down on exit or
 * exec. The release of the domain's file cannot detect these, because a forked
 * child may keep the file open.
 */
#include <linux/mmu_notifier.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "mm_owner.h"

struct pinbell_owner {
	struct mmu_notifier notifier;
	struct mutex lock;	/* guards domains; taken before a domain's lock */
	struct list_head domains;
};

static struct pinbell_owner *to_owner(struct mmu_notifier *notifier)
{
	return container_of(notifier, struct pinbell_owner, notifier);
}

static struct mmu_notifier *allocate_owner(struct mm_struct *mm)
{
	struct pinbell_owner *owner = kzalloc(sizeof(*owner), PINBELL_GFP);

	if (!owner)
		return ERR_PTR(-ENOMEM);
	mutex_init(&owner->lock);
	INIT_LIST_HEAD(&owner->domains);
	return &owner->notifier;
}

static void free_owner(struct mmu_notifier *notifier)
{
	kfree(to_owner(notifier));
}

static void release_owner(struct mmu_notifier *notifier, struct mm_struct *mm)
{
	struct pinbell_owner *owner = to_owner(notifier);
	struct pinbell_domain *domain;

	mutex_lock(&owner->lock);
	list_for_each_entry(domain, &owner->domains, owner_entry)
		pinbell_domain_shutdown(domain);
	mutex_unlock(&owner->lock);
}

static const struct mmu_notifier_ops owner_ops = {
	.alloc_notifier = allocate_owner,
	.free_notifier = free_owner,
	.release = release_owner,
};

int pinbell_owner_attach(struct pinbell_domain *domain)
{
	struct mmu_notifier *notifier;

	if (!current->mm)
		return -EINVAL;

	/* mmu_notifier_get() fails on any pending signal; open() must restart. */
	notifier = mmu_notifier_get(&owner_ops, current->mm);
	if (IS_ERR(notifier))
		return PTR_ERR(notifier) == -EINTR ? -ERESTARTNOINTR : PTR_ERR(notifier);

	domain->owner = to_owner(notifier);
	mutex_lock(&domain->owner->lock);
	list_add(&domain->owner_entry, &domain->owner->domains);
	mutex_unlock(&domain->owner->lock);
	return 0;
}

/* @domain must have been shut down. */
void pinbell_owner_detach(struct pinbell_domain *domain)
{
	mutex_lock(&domain->owner->lock);
	list_del(&domain->owner_entry);
	mutex_unlock(&domain->owner->lock);
	mmu_notifier_put(&domain->owner->notifier);
}

/* The notifier holds a reference to the mm, so the pointer cannot be reused. */
bool pinbell_owner_is_current(const struct pinbell_domain *domain)
{
	return domain->owner->notifier.mm == current->mm;
}

/* Waits for pending free_owner() callbacks. */
void pinbell_owner_exit(void)
{
	mmu_notifier_synchronize();
}
