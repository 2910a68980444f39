// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A doorbell is a shared page and a wait queue, behind a file. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>

#include "compat.h"
#include "doorbell.h"
#include "grant_vma.h"

struct pinbell_doorbell {
	struct pinbell_domain *domain;
	u32 id;
	struct page *page;
	atomic64_t unread_rings;
	wait_queue_head_t waiters;
};

static struct pinbell_doorbell *find_doorbell(struct pinbell_domain *domain, u32 id)
{
	lockdep_assert_held(&domain->lock);
	return xa_load(&domain->doorbells, id);
}

struct page *pinbell_doorbell_find_page(struct pinbell_domain *domain, u32 id)
{
	struct pinbell_doorbell *doorbell = find_doorbell(domain, id);

	return doorbell ? doorbell->page : NULL;
}

/* Wakes waiters even if rings are unread: an edge-triggered waiter never reads. */
static void add_rings(struct pinbell_doorbell *doorbell, u64 rings)
{
	/* Fully ordered; pairs with the acquire in has_unread_rings(). */
	atomic64_fetch_add(rings, &doorbell->unread_rings);
	wake_up_interruptible_poll(&doorbell->waiters, EPOLLIN | EPOLLRDNORM);
}

int pinbell_doorbell_ring(struct pinbell_domain *domain, u32 id)
{
	struct pinbell_doorbell *doorbell = find_doorbell(domain, id);

	if (!doorbell)
		return -ENOENT;
	add_rings(doorbell, 1);
	pinbell_counter_add(domain, PINBELL_RINGS, 1);
	return 0;
}

static bool has_unread_rings(struct pinbell_doorbell *doorbell)
{
	/* Pairs with the addition in add_rings(). */
	return atomic64_read_acquire(&doorbell->unread_rings);
}

static __poll_t doorbell_poll(struct file *file, poll_table *table)
{
	struct pinbell_doorbell *doorbell = file->private_data;

	poll_wait(file, &doorbell->waiters, table);
	return has_unread_rings(doorbell) ? EPOLLIN | EPOLLRDNORM : 0;
}

static ssize_t doorbell_read(struct file *file, char __user *buffer, size_t size,
			     loff_t *position)
{
	struct pinbell_doorbell *doorbell = file->private_data;
	u64 rings;

	if (size < sizeof(rings))
		return -EINVAL;

	while (!(rings = atomic64_xchg(&doorbell->unread_rings, 0))) {
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		if (wait_event_interruptible(doorbell->waiters, has_unread_rings(doorbell)))
			return -ERESTARTSYS;
	}
	if (copy_to_user(buffer, &rings, sizeof(rings))) {
		add_rings(doorbell, rings);
		return -EFAULT;
	}
	return sizeof(rings);
}

static vm_fault_t doorbell_fault(struct vm_fault *vmf)
{
	struct pinbell_doorbell *doorbell = vmf->vma->vm_file->private_data;

	return vmf_insert_page(vmf->vma, vmf->address, doorbell->page);
}

static const struct vm_operations_struct doorbell_vm_ops = {
	.fault = doorbell_fault,
};

static int doorbell_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_pgoff || vma_pages(vma) != 1)
		return -EINVAL;
	vm_flags_mod(vma, VM_MIXEDMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP,
		     VM_EXEC | VM_MAYEXEC);
	vma->vm_ops = &doorbell_vm_ops;
	return 0;
}

static void zap_and_unlock(struct pinbell_doorbell *doorbell)
{
	pgoff_t index = PINBELL_FIRST_DOORBELL_PAGE + doorbell->id;

	pinbell_vma_zap_and_unlock(doorbell->domain, index, index + 1);
}

static int publish_doorbell(struct pinbell_doorbell *doorbell)
{
	struct pinbell_domain *domain = doorbell->domain;
	int err;

	/* Reserve the id before locking, so that no allocation blocks the peers. */
	err = xa_alloc(&domain->doorbells, &doorbell->id, NULL,
		       XA_LIMIT(0, PINBELL_MAX_DOORBELLS - 1), PINBELL_GFP);
	if (err)
		return err == -EBUSY ? -ENOSPC : err;

	down_write(&domain->lock);
	xa_store(&domain->doorbells, doorbell->id, doorbell, GFP_NOWAIT);
	pinbell_counter_add(domain, PINBELL_DOORBELLS, 1);
	zap_and_unlock(doorbell);
	return 0;
}

static void unpublish_doorbell(struct pinbell_doorbell *doorbell)
{
	struct pinbell_domain *domain = doorbell->domain;

	down_write(&domain->lock);
	xa_erase(&domain->doorbells, doorbell->id);
	pinbell_counter_add(domain, PINBELL_DOORBELLS, -1);
	zap_and_unlock(doorbell);
}

static void free_doorbell(struct pinbell_doorbell *doorbell)
{
	if (doorbell->page)
		put_mappable_page(doorbell->page);
	pinbell_domain_put(doorbell->domain);
	kfree(doorbell);
}

static int doorbell_release(struct inode *inode, struct file *file)
{
	unpublish_doorbell(file->private_data);
	free_doorbell(file->private_data);
	return 0;
}

static const struct file_operations doorbell_operations = {
	.owner = THIS_MODULE,
	.read = doorbell_read,
	.poll = doorbell_poll,
	.mmap = doorbell_mmap,
	.release = doorbell_release,
};

struct file *pinbell_doorbell_create(struct pinbell_domain *domain, u32 *id)
{
	struct pinbell_doorbell *doorbell = kzalloc(sizeof(*doorbell), PINBELL_GFP);
	struct file *file;
	int err;

	if (!doorbell)
		return ERR_PTR(-ENOMEM);
	doorbell->domain = pinbell_domain_get(domain);
	init_waitqueue_head(&doorbell->waiters);

	doorbell->page = alloc_mappable_page(PINBELL_GFP);
	err = doorbell->page ? publish_doorbell(doorbell) : -ENOMEM;
	if (err)
		goto free;

	file = anon_inode_getfile("[pinbell-doorbell]", &doorbell_operations, doorbell,
				  O_RDWR);
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto unpublish;
	}
	*id = doorbell->id;
	return file;

unpublish:
	unpublish_doorbell(doorbell);
free:
	free_doorbell(doorbell);
	return ERR_PTR(err);
}
