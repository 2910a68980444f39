// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Domain lifetime: it is shut down first, and freed with its last reference. */
#include <linux/cred.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "domain.h"
#include "grant.h"
#include "netlink.h"
#include "region.h"

struct pinbell_domain *pinbell_domain_create(void)
{
	struct pinbell_domain *domain = kzalloc(sizeof(*domain), PINBELL_GFP);
	int err;

	if (!domain)
		return ERR_PTR(-ENOMEM);

	init_rwsem(&domain->lock);
	domain->regions = RB_ROOT;
	INIT_LIST_HEAD(&domain->grants);
	xa_init_flags(&domain->doorbells, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	kref_init(&domain->refcount);
	domain->pid = get_pid(task_tgid(current));
	domain->uid = current_uid();

	err = pinbell_netlink_register(domain);
	if (err) {
		pinbell_domain_put(domain);
		return ERR_PTR(err);
	}
	return domain;
}

/*
 * Called when the owner's mm is released and when the domain's file is closed,
 * in either order, so it is idempotent. After either event no ioctl can add an
 * object.
 */
void pinbell_domain_shutdown(struct pinbell_domain *domain)
{
	pinbell_netlink_unregister(domain);
	pinbell_grant_revoke_all(domain);
	pinbell_region_unpin_all(domain);
}

struct pinbell_domain *pinbell_domain_get(struct pinbell_domain *domain)
{
	kref_get(&domain->refcount);
	return domain;
}

static void free_domain(struct kref *refcount)
{
	struct pinbell_domain *domain =
		container_of(refcount, struct pinbell_domain, refcount);

	xa_destroy(&domain->doorbells);
	put_pid(domain->pid);
	kfree(domain);
}

void pinbell_domain_put(struct pinbell_domain *domain)
{
	kref_put(&domain->refcount, free_domain);
}

long pinbell_get_info(struct pinbell_info __user *argument)
{
	const struct pinbell_info info = {
		.features = PINBELL_FEATURE_REGIONS | PINBELL_FEATURE_DOORBELLS |
			    (PROTECTED_PINS_SUPPORTED ? PINBELL_FEATURE_PROTECTED_PINS : 0),
	};

	return copy_to_user(argument, &info, sizeof(info)) ? -EFAULT : 0;
}
