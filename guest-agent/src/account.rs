//! Reads the guest's accounts from /etc/passwd and /etc/group.

use std::fs;

use rustix::process::{Gid, Uid};
use rustix::thread;

use crate::error::UserUnavailable;

pub struct Account {
    pub name: String,
    pub home: String,
    pub shell: String,
    pub ids: Ids,
}

pub struct Ids {
    pub uid: Uid,
    /// The primary group, and then the others.
    pub groups: Vec<Gid>,
}

impl Account {
    /// Looks up a user and, in place of the user's own primary group, a group. Each is a name or an
    /// id, and an id needs no line in its file.
    pub fn find(user: &str, group: Option<&str>) -> Result<Self, UserUnavailable> {
        let fields = find("/etc/passwd", user, |id| format!("{id}:x:{id}:0::/:/bin/sh"))?;
        let malformed = || UserUnavailable(format!("the account {user} is malformed"));
        let [name, _, uid, gid, _, home, shell] = fields.try_into().map_err(|_| malformed())?;
        let gid = match group {
            Some(group) => find("/etc/group", group, |id| format!("{id}:x:{id}:"))?.swap_remove(2),
            None => gid,
        };
        let (uid, gid) = parse_id(&uid).zip(parse_id(&gid)).ok_or_else(malformed)?;
        let groups = [vec![Gid::from_raw(gid)], groups_of(&name)].concat();
        Ok(Self { name, home, shell, ids: Ids { uid: Uid::from_raw(uid), groups } })
    }

    pub fn variables(&self) -> [(&str, &str); 3] {
        [("HOME", &self.home), ("USER", &self.name), ("LOGNAME", &self.name)]
    }
}

impl Ids {
    /// The ids of a user whose only group has the same number.
    pub fn of(id: u32) -> Self {
        Self { uid: Uid::from_raw(id), groups: vec![Gid::from_raw(id)] }
    }

    /// Gives these ids to the calling thread. Makes only system calls.
    pub fn assume(&self) -> rustix::io::Result<()> {
        let (uid, gid) = (self.uid, self.groups[0]);
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)
    }
}

/// The highest number is refused, because the kernel reads it as "keep the current id".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// Returns the fields of the line for a name or an id. `unlisted` makes the line of an id that the
/// file lacks.
fn find(
    file: &str,
    wanted: &str,
    unlisted: fn(&str) -> String,
) -> Result<Vec<String>, UserUnavailable> {
    let wanted = wanted.trim_start_matches('#');
    let root = if wanted == "root" { "root:x:0:0::/root:/bin/sh" } else { "" };
    let fallback = if parse_id(wanted).is_some() { unlisted(wanted) } else { root.to_owned() };
    let text = fs::read_to_string(file).unwrap_or_default();
    let lines = text.lines().chain([&*fallback]);
    let mut rows = lines.map(|line| Vec::from_iter(line.split(':').map(String::from)));
    rows.find(|fields| fields.len() > 2 && (fields[0] == wanted || fields[2] == wanted))
        .ok_or_else(|| UserUnavailable(format!("{file} has no {wanted}")))
}

fn groups_of(user: &str) -> Vec<Gid> {
    let of_user = |line: &str| {
        let [_, _, id, members] = Vec::from_iter(line.split(':'))[..] else { return None };
        members.split(',').find(|&member| member == user).and(parse_id(id)).map(Gid::from_raw)
    };
    fs::read_to_string("/etc/group").unwrap_or_default().lines().filter_map(of_user).collect()
}
