// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A grant's file. Each VMA holds a reference to it, so none outlives the grant. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "copy.h"
#include "doorbell.h"
#include "grant.h"
#include "grant_vma.h"

static long ring_doorbell(struct pinbell_grant *grant, const void __user *argument)
{
	struct pinbell_domain *domain = grant->domain;
	struct pinbell_id doorbell;
	int err;

	if (copy_from_user(&doorbell, argument, sizeof(doorbell)))
		return -EFAULT;
	if (doorbell.pad)
		return -EINVAL;

	down_read(&domain->lock);
	err = grant->revoked ? -ENODEV : pinbell_doorbell_ring(domain, doorbell.id);
	up_read(&domain->lock);
	return err;
}

static long grant_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	struct pinbell_grant *grant = file->private_data;
	void __user *argument = (void __user *)address;

	switch (command) {
	case PINBELL_GRANT_COPY:
		return pinbell_copy(grant, argument);
	case PINBELL_DOORBELL_RING:
		return ring_doorbell(grant, argument);
	case PINBELL_GET_INFO:
		return pinbell_get_info(argument);
	default:
		return -ENOTTY;
	}
}

static void mark_revoked(struct pinbell_grant *grant)
{
	lockdep_assert_held_write(&grant->domain->lock);
	grant->revoked = true;
	list_del(&grant->entry);
	pinbell_counter_add(grant->domain, PINBELL_GRANTS, -1);
}

static int grant_release(struct inode *inode, struct file *file)
{
	struct pinbell_grant *grant = file->private_data;
	struct pinbell_domain *domain = grant->domain;

	down_write(&domain->lock);
	if (!grant->revoked)
		mark_revoked(grant);
	up_write(&domain->lock);

	file->f_mapping = inode->i_mapping;
	put_mappable_page(grant->scratch);
	kfree(grant);
	pinbell_domain_put(domain);
	return 0;
}

static const struct file_operations grant_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = grant_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = pinbell_vma_mmap,
	.get_unmapped_area = thp_get_unmapped_area,
	.release = grant_release,
};

static void init_address_space(struct pinbell_grant *grant, struct file *file)
{
	address_space_init_once(&grant->mapping);
	grant->mapping.host = file->f_mapping->host;
	grant->mapping.a_ops = file->f_mapping->a_ops;
	file->f_mapping = &grant->mapping;
}

static int publish_grant(struct pinbell_grant *grant, u32 *id)
{
	struct pinbell_domain *domain = grant->domain;
	int err = -ENOSPC;

	down_write(&domain->lock);
	if (domain->last_grant_id < U32_MAX) {
		grant->id = ++domain->last_grant_id;
		grant->revoked = false;
		list_add_tail(&grant->entry, &domain->grants);
		pinbell_counter_add(domain, PINBELL_GRANTS, 1);
		*id = grant->id;
		err = 0;
	}
	up_write(&domain->lock);
	return err;
}

struct file *pinbell_grant_create(struct pinbell_domain *domain, u32 *id)
{
	struct pinbell_grant *grant = kzalloc(sizeof(*grant), PINBELL_GFP);
	struct file *file = ERR_PTR(-ENOMEM);
	int err;

	if (!grant)
		return file;
	mutex_init(&grant->table_lock);
	grant->scratch = alloc_mappable_page(PINBELL_GFP);
	if (!grant->scratch)
		goto free_grant;
	file = anon_inode_getfile("[pinbell-grant]", &grant_operations, grant, O_RDWR);
	if (IS_ERR(file))
		goto free_scratch;

	/* From here on, grant_release() does the unwinding. */
	grant->domain = pinbell_domain_get(domain);
	grant->revoked = true;
	init_address_space(grant, file);
	err = publish_grant(grant, id);
	if (err) {
		fput(file);
		return ERR_PTR(err);
	}
	return file;

free_scratch:
	put_mappable_page(grant->scratch);
free_grant:
	kfree(grant);
	return file;
}

/*
 * Unpinning zaps only the grants on domain->grants, so @revoked must be zapped
 * before the next writer takes the lock. Readers may run meanwhile.
 */
static void zap_and_unlock(struct pinbell_domain *domain, struct list_head *revoked)
{
	struct pinbell_grant *grant;

	downgrade_write(&domain->lock);
	list_for_each_entry(grant, revoked, entry)
		pinbell_vma_zap_all(grant);
	up_read(&domain->lock);
}

int pinbell_grant_revoke(struct pinbell_domain *domain, u32 id)
{
	struct pinbell_grant *grant;
	LIST_HEAD(revoked);
	int err = -ENOENT;

	down_write(&domain->lock);
	list_for_each_entry(grant, &domain->grants, entry) {
		if (grant->id == id) {
			mark_revoked(grant);
			list_add(&grant->entry, &revoked);
			err = 0;
			break;
		}
	}
	zap_and_unlock(domain, &revoked);
	return err;
}

void pinbell_grant_revoke_all(struct pinbell_domain *domain)
{
	struct pinbell_grant *grant, *next;
	LIST_HEAD(revoked);

	down_write(&domain->lock);
	list_for_each_entry_safe(grant, next, &domain->grants, entry) {
		mark_revoked(grant);
		list_add(&grant->entry, &revoked);
	}
	zap_and_unlock(domain, &revoked);
}
