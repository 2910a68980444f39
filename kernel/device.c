// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/pinbell: each open file is a domain, on which only its owner may operate. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "device.h"
#include "doorbell.h"
#include "grant.h"
#include "mm_owner.h"
#include "region.h"

union request {
	struct pinbell_pin pin;
	struct pinbell_unpin unpin;
	struct pinbell_create create;
	struct pinbell_id grant;
};

static long create_descriptor(struct pinbell_domain *domain, u32 flags,
			      struct pinbell_create __user *reply,
			      struct file *(*create)(struct pinbell_domain *, u32 *))
{
	struct file *file;
	int descriptor;
	u32 id;

	if (flags)
		return -EINVAL;
	descriptor = get_unused_fd_flags(O_CLOEXEC);
	if (descriptor < 0)
		return descriptor;

	file = create(domain, &id);
	if (!IS_ERR(file) && put_user(id, &reply->id)) {
		fput(file);
		file = ERR_PTR(-EFAULT);
	}
	if (IS_ERR(file)) {
		put_unused_fd(descriptor);
		return PTR_ERR(file);
	}
	fd_install(descriptor, file);
	return descriptor;
}

static long pin_region(struct pinbell_domain *domain, const union request *request,
		       void __user *reply)
{
	return pinbell_region_pin(domain, &request->pin);
}

static long unpin_region(struct pinbell_domain *domain, const union request *request,
			 void __user *reply)
{
	return pinbell_region_unpin(domain, request->unpin.offset);
}

static long create_grant(struct pinbell_domain *domain, const union request *request,
			 void __user *reply)
{
	return create_descriptor(domain, request->create.flags, reply, pinbell_grant_create);
}

static long revoke_grant(struct pinbell_domain *domain, const union request *request,
			 void __user *reply)
{
	return request->grant.pad ? -EINVAL : pinbell_grant_revoke(domain, request->grant.id);
}

static long create_doorbell(struct pinbell_domain *domain, const union request *request,
			    void __user *reply)
{
	return create_descriptor(domain, request->create.flags, reply, pinbell_doorbell_create);
}

static const struct owner_command {
	unsigned int number;
	long (*handler)(struct pinbell_domain *domain, const union request *request,
			void __user *reply);
} owner_commands[] = {
	{ PINBELL_REGION_PIN, pin_region },
	{ PINBELL_REGION_UNPIN, unpin_region },
	{ PINBELL_GRANT_CREATE, create_grant },
	{ PINBELL_GRANT_REVOKE, revoke_grant },
	{ PINBELL_DOORBELL_CREATE, create_doorbell },
};

static long run_as_owner(struct pinbell_domain *domain,
			 const struct owner_command *command, void __user *argument)
{
	union request request;

	if (!pinbell_owner_is_current(domain))
		return -EPERM;
	if (copy_from_user(&request, argument, _IOC_SIZE(command->number)))
		return -EFAULT;
	return command->handler(domain, &request, argument);
}

static long device_ioctl(struct file *file, unsigned int number, unsigned long address)
{
	void __user *argument = (void __user *)address;
	size_t i;

	if (number == PINBELL_GET_INFO)
		return pinbell_get_info(argument);
	for (i = 0; i < ARRAY_SIZE(owner_commands); i++) {
		if (owner_commands[i].number == number)
			return run_as_owner(file->private_data, &owner_commands[i], argument);
	}
	return -ENOTTY;
}

static int device_open(struct inode *inode, struct file *file)
{
	struct pinbell_domain *domain = pinbell_domain_create();
	int err;

	if (IS_ERR(domain))
		return PTR_ERR(domain);

	err = pinbell_owner_attach(domain);
	if (err) {
		pinbell_domain_shutdown(domain);
		pinbell_domain_put(domain);
		return err;
	}
	file->private_data = domain;
	return nonseekable_open(inode, file);
}

static int device_release(struct inode *inode, struct file *file)
{
	struct pinbell_domain *domain = file->private_data;

	pinbell_domain_shutdown(domain);
	pinbell_owner_detach(domain);
	pinbell_domain_put(domain);
	return 0;
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.open = device_open,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.release = device_release,
};

/* Mode 0666: a domain exposes only its owner's memory, within its owner's limits. */
static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &device_operations,
	.mode = 0666,
};

int __init pinbell_device_init(void)
{
	return misc_register(&device);
}

void pinbell_device_exit(void)
{
	misc_deregister(&device);
}
