//! What a kubelet was started with: flags win over drop-ins, and those over its configuration file.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use kproxy_node::processes::KubeletProcess;
use serde_json::{Value, json};

use super::files::Files;

const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const K3S_DATA: &str = "/var/lib/rancher/k3s";
pub const K3S_SOCKET: &str = "/run/k3s/containerd/containerd.sock";
const STATIC_POD_PATH: &str = "staticPodPath";

#[derive(Default)]
pub struct Options {
    /// Each with its value and where that is from. The last of a name wins.
    flags: Vec<(String, String, String)>,
    /// Each with where it is from, weakest first.
    documents: Vec<(Value, String)>,
    /// Why some may be missing.
    pub unread: Option<String>,
}

impl Options {
    pub fn of(process: Option<&KubeletProcess>, files: &impl Files) -> Self {
        let Some(process) = process else {
            return Self { unread: Some("no kubelet's process is in sight".into()), ..Self::default() };
        };
        let mut options = Self::default();
        let words = process.command.get(1..).unwrap_or_default();
        match process.name.as_str() {
            "kubelet" => options.add_flags(words, "the kubelet's flags"),
            "kubelite" => options.add_microk8s(words, files),
            _ => options.add_k3s(words, files),
        }
        let config = options.flag("config").map(|(path, _)| PathBuf::from(path));
        let drop_ins = options.flag("config-dir").map(|(path, _)| PathBuf::from(path));
        config.iter().for_each(|path| options.add_document(path, files));
        drop_ins.iter().for_each(|folder| options.add_drop_ins(folder, files, 8));
        options
    }

    /// The value, and where it is from.
    pub fn flag(&self, name: &str) -> Option<(&str, &str)> {
        let (_, value, source) = self.flags.iter().rfind(|(flag, ..)| flag == name)?;
        Some((value, source))
    }

    pub fn field(&self, pointer: &str) -> Option<(&Value, &str)> {
        self.documents.iter().rev().find_map(|(document, source)| Some((document.pointer(pointer)?, source.as_str())))
    }

    pub fn root_dir(&self) -> &str {
        self.flag("root-dir").map_or("/var/lib/kubelet", |(folder, _)| folder)
    }

    pub fn static_pod_path(&self) -> Option<(&str, &str)> {
        self.setting("pod-manifest-path", STATIC_POD_PATH)
    }

    /// What both a flag and a field can set.
    pub fn setting(&self, flag: &str, field: &str) -> Option<(&str, &str)> {
        let field =
            || self.field(&format!("/{field}")).map(|(value, source)| (value.as_str().unwrap_or_default(), source));
        self.flag(flag).or_else(field)
    }

    pub fn feature_gate(&self, gate: &str) -> Option<bool> {
        let lists = self.flags.iter().filter(|(flag, ..)| flag == "feature-gates");
        let mut pairs = lists.flat_map(|(_, list, _)| list.split(',')).filter_map(|pair| pair.split_once('='));
        let flag = pairs.rfind(|(name, _)| name.trim() == gate);
        let flag = flag.map(|(_, value)| value.trim().starts_with(['t', 'T', '1']));
        flag.or_else(|| self.field(&format!("/featureGates/{gate}"))?.0.as_bool())
    }

    fn add_flags(&mut self, words: &[String], source: &str) {
        self.flags.extend(flags_in(words).into_iter().map(|(name, value)| (name, value, source.into())));
    }

    fn add_document(&mut self, path: &Path, files: &impl Files) {
        let Some(mut document) = self.read_yaml(path, files).filter(Value::is_object) else { return };
        let relative = document[STATIC_POD_PATH].as_str().filter(|folder| !folder.is_empty());
        if let (Some(folder), Some(parent)) = (relative, path.parent()) {
            document[STATIC_POD_PATH] = parent.join(folder).to_string_lossy().into();
        }
        self.documents.push((document, path.display().to_string()));
    }

    fn add_drop_ins(&mut self, folder: &Path, files: &impl Files, depth: usize) {
        if let Err(error) = files.in_pod(folder) {
            self.unread = Some(format!("cannot read {}: {error}", folder.display()));
        }
        for path in files.list(folder).unwrap_or_default() {
            if path.extension().is_some_and(|it| it == "conf") {
                self.add_document(&path, files);
            } else if depth > 0 {
                self.add_drop_ins(&path, files, depth - 1);
            }
        }
    }

    fn read_yaml(&mut self, path: &Path, files: &impl Files) -> Option<Value> {
        // As in Go's reader, the last of two equal keys wins. The parser's error would quote the file.
        let lenient = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
        let parse = |text: String| {
            serde_saphyr::from_str_with_options(&text, lenient).map_err(|_| ErrorKind::InvalidData.into())
        };
        let read = files.read(path).and_then(parse);
        read.inspect_err(|error| self.unread = Some(format!("cannot read {}: {error}", path.display()))).ok()
    }

    /// k3s starts its kubelet in its own process, with what follows from its own flags and files.
    fn add_k3s(&mut self, words: &[String], files: &impl Files) {
        let own = flags_in(words);
        let mut paths = vec![PathBuf::from(K3S_CONFIG)];
        paths.retain(|path| files.exists(path));
        paths.extend(files.with_extension(format!("{K3S_CONFIG}.d").as_ref(), "yaml"));
        let mut settings = BTreeMap::<String, Vec<String>>::new();
        for document in paths.iter().filter_map(|path| self.read_yaml(path, files)) {
            for (key, value) in document.as_object().into_iter().flatten() {
                let values = settings.entry(key.trim_end_matches('+').into()).or_default();
                if !key.ends_with('+') {
                    values.clear();
                }
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                values.extend(items.iter().filter_map(Value::as_str).map(String::from));
            }
        }
        own.into_iter().for_each(|(name, value)| settings.entry(name).or_default().push(value));

        let last = |name: &str| settings.get(name).and_then(|values| values.last()).map(String::as_str);
        let agent = format!("{}/agent", last("data-dir").unwrap_or(K3S_DATA).trim_end_matches('/'));
        let defaults = json!({
            STATIC_POD_PATH: format!("{agent}/pod-manifests"),
            "containerRuntimeEndpoint": last("container-runtime-endpoint").unwrap_or(K3S_SOCKET),
        });
        self.documents.push((defaults, "k3s's layout".into()));
        let flags =
            [format!("--kubeconfig={agent}/kubelet.kubeconfig"), format!("--config-dir={agent}/etc/kubelet.conf.d")];
        self.add_flags(&flags, "k3s's layout");
        let extra = settings.get("kubelet-arg").into_iter().flatten();
        let extra: Vec<_> = extra.map(|flag| format!("--{}", flag.trim_start_matches('-'))).collect();
        self.add_flags(&extra, "k3s's kubelet-arg");
    }

    /// Its kubelet's flags are in a file of the snap's.
    fn add_microk8s(&mut self, words: &[String], files: &impl Files) {
        let Some((_, path)) = flags_in(words).into_iter().find(|(name, _)| name == "kubelet-args-file") else { return };
        match files.read(path.as_ref()) {
            Ok(text) => {
                let text = text.replace("${SNAP_DATA}", path.trim_end_matches("/args/kubelet"));
                let text = text.replace("${SNAP_COMMON}", "/var/snap/microk8s/common");
                self.add_flags(&shlex::split(&text).unwrap_or_default(), &path);
            }
            Err(error) => self.unread = Some(format!("cannot read {path}: {error}")),
        }
    }
}

/// `--name=value` and `--name value`. Kubernetes takes `_` in a name for `-`.
fn flags_in(words: &[String]) -> Vec<(String, String)> {
    let flag = |(index, word): (usize, &String)| {
        let flag = word.strip_prefix("--")?;
        let next = || Some((flag, words.get(index + 1).filter(|next| !next.starts_with('-'))?.as_str()));
        flag.split_once('=').or_else(next).map(|(name, value)| (name.replace('_', "-"), value.to_owned()))
    };
    words.iter().enumerate().filter_map(flag).collect()
}
