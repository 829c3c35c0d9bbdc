//! A runtime's users and groups. By default, commands run with the id 1000, which owns the project.

use dynocap_layer::{Layer, LayerError, Meta};
use serde::{Deserialize, Serialize};

use crate::system::read_text;
use crate::tree::{ROOT, Tree, USER, meta};

/// The account of the guest's user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub home: String,
    /// Whether an image names this account as its user.
    #[serde(default, rename = "isOfImage", skip_serializing_if = "std::ops::Not::not")]
    pub is_of_image: bool,
}

impl Default for Account {
    fn default() -> Self {
        Self { name: "dev".into(), home: "/home/dev".into(), is_of_image: false }
    }
}

impl Account {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The lines of /etc/passwd and /etc/group, as fields. The third field is the id.
pub(crate) struct Accounts {
    users: Vec<Vec<String>>,
    groups: Vec<Vec<String>>,
}

impl Accounts {
    pub fn parse(passwd: &str, group: &str) -> Self {
        let rows = |text: &str, fields: usize| {
            let rows = text.lines().map(|line| Vec::from_iter(line.split(':').map(String::from)));
            rows.filter(|row| row.len() == fields).collect()
        };
        Self { users: rows(passwd, 7), groups: rows(group, 4) }
    }

    pub fn of(layer: &Layer) -> Result<Self, LayerError> {
        Ok(Self::parse(&read_text(layer, "etc/passwd")?, &read_text(layer, "etc/group")?))
    }

    /// Returns the ids for `USER[:GROUP]`, in which each part is a name or a number.
    pub fn ids(&self, owner: &str) -> Option<(u32, u32)> {
        let (user, group) = owner.split_once(':').map_or((owner, None), |(u, g)| (u, Some(g)));
        let id = |rows, name: &str| match find(rows, name) {
            Some(row) => row[2].parse().ok(),
            None if name == "root" => Some(ROOT),
            None => name.parse().ok(),
        };
        let uid = id(&self.users, user)?;
        let own_group = find(&self.users, user).and_then(|row| row[3].parse().ok());
        Some((uid, group.map_or(own_group.or(Some(uid)), |name| id(&self.groups, name))?))
    }

    /// Writes the accounts with the guest's user added. `owner` is the ids of an image's own user,
    /// who then becomes the guest's user by trading ids with whoever has the id 1000.
    pub fn write(
        mut self,
        tree: &mut Tree,
        owner: Option<(u32, u32)>,
    ) -> Result<Account, LayerError> {
        let mut account = Account::default();
        if let Some((uid, gid)) = owner.filter(|&(uid, _)| uid != ROOT) {
            let gid = if gid == ROOT { USER } else { gid };
            let trade = |id, own| {
                if id == own {
                    USER
                } else if id == USER {
                    own
                } else {
                    id
                }
            };
            tree.writer.change_meta(b"", |old| Meta {
                uid: trade(old.uid, uid),
                gid: trade(old.gid, gid),
                ..old
            });
            let renumber = |field: &mut String, own| {
                *field = field.parse().map_or(field.clone(), |id| trade(id, own).to_string());
            };
            self.groups.iter_mut().for_each(|row| renumber(&mut row[2], gid));
            for row in &mut self.users {
                renumber(&mut row[2], uid);
                renumber(&mut row[3], gid);
            }
            if let Some(row) = self.users.iter_mut().find(|row| row[2] == USER.to_string()) {
                if row[5].len() < 2 || !tree.exists(&row[5]) {
                    row[5] = account.home.clone();
                }
                (account.name, account.home) = (row[0].clone(), row[5].clone());
            }
            account.is_of_image = true;
        }
        for path in ["home/dev", "workspace"] {
            tree.writer.add_dir(&tree.place(path.as_bytes()), meta(0o755, USER))?;
        }
        let shell = if tree.exists("bin/bash") { "/bin/bash" } else { "/bin/sh" };
        let Account { name, home, .. } = &account;
        let users = [
            format!("root:x:0:0:root:/root:{shell}"),
            format!("{name}:x:{USER}:{USER}:{name}:{home}:{shell}"),
        ];
        let group = if account.is_default() { None } else { find(&self.groups, &USER.to_string()) };
        let group = group.map_or(format!("dev:x:{USER}:"), |row| row.join(":"));
        tree.text("etc/passwd", ROOT, &text(users, &self.users))?;
        tree.text("etc/group", ROOT, &text(["root:x:0:".into(), group], &self.groups))?;
        Ok(account)
    }
}

fn find<'a>(rows: &'a [Vec<String>], name_or_id: &str) -> Option<&'a Vec<String>> {
    rows.iter().find(|row| row[0] == name_or_id || row[2] == name_or_id)
}

/// Puts the lines of root and the user first, because the first line with an id gives the id its
/// name.
fn text(first: [String; 2], rows: &[Vec<String>]) -> String {
    let is_replaced =
        |row: &&Vec<String>| first.iter().any(|it| it.split(':').next() == Some(&row[0]));
    let others =
        Vec::from_iter(rows.iter().filter(|row| !is_replaced(row)).map(|row| row.join(":")));
    first.into_iter().chain(others).map(|line| line + "\n").collect()
}
